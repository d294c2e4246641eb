"""What applications do with redis-py, against the loopback server at SERVER_PORT."""

import asyncio
import os
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import redis
import redis.asyncio
from redis.cache import CacheConfig

PORT = int(os.environ["SERVER_PORT"])


class DefaultProtocol(unittest.TestCase):
    protocol = None

    def options(self, **extra):
        chosen = {"protocol": self.protocol} if self.protocol else {}
        return {"host": "127.0.0.1", "port": PORT, "socket_timeout": 60, **chosen, **extra}

    def connect(self, **extra):
        client = redis.Redis(**self.options(**extra))
        self.addCleanup(client.close)
        return client

    def setUp(self):
        self.client = self.connect()
        self.client.flushall()

    def test_strings(self):
        self.assertTrue(self.client.set(b"\x00\xff", b"\r\n"))
        self.assertIsNone(self.client.set(b"\x00\xff", "other", nx=True))
        self.assertEqual(self.client.getdel(b"\x00\xff"), b"\r\n")
        self.client.mset({"a": "é", "b": 2})
        self.assertEqual(self.client.mget("a", "absent", "b"), ["é".encode(), None, b"2"])
        self.assertEqual(self.client.incr("b"), 3)
        self.assertEqual(self.client.incrbyfloat("b", 0.5), 3.5)
        with self.assertRaisesRegex(redis.ResponseError, "not an integer"):
            self.client.incr("a")

    def test_expiry(self):
        self.client.set("session", "x", ex=1000)
        self.assertIn(self.client.ttl("session"), range(900, 1001))
        self.assertTrue(self.client.persist("session"))
        self.assertTrue(self.client.pexpire("session", 1))
        time.sleep(0.02)
        self.assertIsNone(self.client.get("session"))

    def test_pipelines(self):
        for transaction in (True, False):
            self.client.flushdb()
            pipeline = self.client.pipeline(transaction=transaction)
            pipeline.set("a", "x").incr("a").rename("a", "b").get("b")
            stored, failure, renamed, value = pipeline.execute(raise_on_error=False)
            self.assertEqual((stored, renamed, value), (True, True, b"x"))
            self.assertIsInstance(failure, redis.ResponseError)

    def test_a_watched_write_aborts_the_transaction(self):
        with self.client.pipeline() as pipeline:
            pipeline.watch("stock")
            self.connect().set("stock", 1)
            pipeline.multi()
            pipeline.set("stock", 2)
            self.assertRaises(redis.WatchError, pipeline.execute)
        self.assertEqual(self.client.get("stock"), b"1")

    def test_optimistic_locking_never_oversells(self):
        def buy(pipeline):
            stock = int(pipeline.get("stock"))
            pipeline.multi()
            if stock:
                pipeline.set("stock", stock - 1).incr("sold")

        self.client.set("stock", 30)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: self.client.transaction(buy, "stock"), range(40)))
        self.assertEqual(self.client.mget("stock", "sold"), [b"0", b"30"])

    def test_scan(self):
        keys = {f"user:{nth}".encode() for nth in range(500)}
        self.client.mset(dict.fromkeys([*keys, "other"], 1))
        self.assertEqual(set(self.client.scan_iter("user:*", count=37)), keys)

    def test_databases_and_names(self):
        other = self.connect(db=3, client_name="worker")
        other.set("k", "v")
        self.assertEqual((self.client.dbsize(), other.dbsize()), (0, 1))
        self.assertIn("worker", [entry["name"] for entry in self.client.client_list()])
        self.assertEqual(other.client_info()["db"], 3)

    def test_server_facts(self):
        self.client.set("k", "v")
        info = self.client.info()
        self.assertEqual((info["loading"], info["db0"]["keys"]), (0, 1))
        self.assertEqual(self.client.config_get("port"), {"port": str(PORT)})
        self.assertEqual(self.client.command()["get"]["arity"], 2)
        self.assertAlmostEqual(self.client.time()[0], time.time(), delta=60)

    def test_asyncio(self):
        async def count():
            async with redis.asyncio.Redis(**self.options()) as client:
                return await asyncio.gather(*(client.incr("visits") for _ in range(50)))

        self.assertEqual(sorted(asyncio.run(count())), list(range(1, 51)))


class Resp2(DefaultProtocol):
    protocol = 2


class Resp3(DefaultProtocol):
    protocol = 3

    def test_client_side_cache(self):
        cached = self.connect(cache_config=CacheConfig())
        for number in range(200):
            cached.set(f"k{number % 7}", number)
            self.assertEqual(int(cached.get(f"k{number % 7}")), number)

        self.client.config_resetstat()
        self.assertEqual({cached.get("k3") for _ in range(50)}, {b"199"})
        self.assertNotIn("cmdstat_get", self.client.info("commandstats"))

        self.client.set("k3", "new")
        deadline = time.monotonic() + 60
        while cached.get("k3") != b"new":
            self.assertLess(time.monotonic(), deadline)


if __name__ == "__main__":
    unittest.main()
