"""Many callers of one key, for the tests: callers.py PORT CALLERS REFRESH_MS WAIT_MS.

The loader counts itself in `loads`, and ends when the test puts its result into `origin`.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import redis
from single_flight import LoadFailed, get_or_load

port, callers, refresh_ms, wait_ms = map(int, sys.argv[1:])
pool = redis.BlockingConnectionPool.from_url(f"redis://127.0.0.1:{port}", max_connections=2)
client = redis.Redis(connection_pool=pool)


def loader() -> bytes:
    client.incr("loads")
    while not isinstance(result := client.get("origin"), bytes):
        time.sleep(0.005)
    if result == b"down":
        raise OSError("the origin is down")
    return result


def call(_: int) -> str:
    try:
        value = get_or_load(
            client,
            "flats",
            loader,
            ttl_ms=900_000,
            refresh_ms=refresh_ms,
            term_ms=600_000,
            wait_ms=wait_ms,
        )
    except LoadFailed as error:
        return f"other failed: {error}"
    except TimeoutError:
        return "timed out"
    except OSError as error:
        return f"own failed: {error}"
    return f"value {value.decode()}"


with ThreadPoolExecutor(callers) as threads:
    print(*threads.map(call, range(callers)), sep="\n", flush=True)
