"""Single-flight loading on Heatsink with redis-py. Copy this file into your project."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import redis

log = logging.getLogger(__name__)


class LoadFailed(Exception):
    """Another caller's loader failed while this one waited for it."""


def get_or_load(
    client: redis.Redis,
    key: str,
    loader: Callable[[], bytes],
    *,
    ttl_ms: int,
    refresh_ms: int = 0,
    term_ms: int = 10_000,
    wait_ms: int = 30_000,
) -> bytes:
    """Returns the key's value. If it has none, one caller among all processes runs its loader.

    With less than `refresh_ms` of the TTL left, one caller reloads the key in a thread.
    A loader that takes longer than `term_ms` loses its turn to a waiting caller.
    Raises what the loader raises, `LoadFailed`, or `TimeoutError` after `wait_ms`.
    The client must give bytes, as it does without `decode_responses`.
    """
    command: Callable[..., Any] = client.execute_command
    ask = ("LEASE.GET", key, "TERM", term_ms, "REFRESH", refresh_ms, "WAIT")

    def load(token: bytes) -> bytes:
        try:
            value = loader()
            # This stores nothing if the key was written or deleted meanwhile.
            command("LEASE.SET", key, token, value, "PX", ttl_ms)
        except BaseException as error:
            with suppress(redis.RedisError):
                if isinstance(error, Exception):
                    command("LEASE.FAIL", key, token, repr(error))
                else:
                    command("LEASE.RELEASE", key, token)
            raise
        return value

    def refresh(token: bytes) -> None:
        try:
            load(token)
        except Exception:
            log.exception("cannot refresh %r", key)

    with ExitStack() as cleanup:
        try:
            reply = _translated(lambda: command(*ask, 0))
        except TimeoutError:
            # Waiters that took pooled connections could leave none for the loader. This one stays
            # open to the end: it may inherit the lease, and a lease ends with its connection.
            pool = client.connection_pool
            own: Any = pool.connection_class(**pool.connection_kwargs)
            cleanup.callback(own.disconnect)
            own.send_command(*ask, wait_ms)
            reply = _translated(lambda: own.read_response(timeout=wait_ms / 1000 + 5))

        if reply[0] == b"load":
            return load(reply[1])
        if reply[0] == b"refresh":
            threading.Thread(target=refresh, args=(reply[2],)).start()
        return reply[1]


def _translated(request: Callable[[], list[bytes]]) -> list[bytes]:
    try:
        return request()
    except redis.ResponseError as error:
        code, _, message = str(error).partition(" ")
        if code == "WAITTIMEOUT":
            raise TimeoutError(message) from None
        if code == "LOADFAILED":
            raise LoadFailed(message) from None
        raise
