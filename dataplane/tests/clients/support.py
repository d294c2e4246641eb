"""What the Python suites share: the loopback server at SERVER_PORT, polling, and workers."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

import redis

PORT = int(os.environ["SERVER_PORT"])
URL = f"redis://127.0.0.1:{PORT}"
PATIENCE = 40
PR_SET_PDEATHSIG = 1


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.02)


@contextlib.contextmanager
def worker(*arguments):
    """Runs `python -m ARGUMENTS` beside this file, and afterwards kills it with its children."""
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        [sys.executable, "-B", "-m", *arguments],
        cwd=Path(__file__).parent,
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),  # noqa: PLW1509 (one thread)
    )
    try:
        yield process
    finally:
        # Once it has been reaped, its id may belong to a stranger.
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Case(unittest.TestCase):
    """Has `client`, a connection to a database that was emptied before the first test."""

    @classmethod
    def setUpClass(cls):
        cls.client = redis.Redis.from_url(URL)
        cls.addClassCleanup(cls.client.close)
        cls.client.flushall()

    @classmethod
    def start_worker(cls, *arguments):
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        return stack.enter_context(worker(*arguments))
