"""redis-py's collections, scripts, Lock and client-side cache."""

import time
from concurrent.futures import ThreadPoolExecutor

import redis
from redis.cache import CacheConfig
from redis.exceptions import LockNotOwnedError
from support import PATIENCE, URL, Case, wait_until


class Structures(Case):
    def test_a_pipeline_over_every_type(self):
        for transaction in (True, False):
            self.client.flushdb()
            pipeline = self.client.pipeline(transaction=transaction)
            pipeline.hset("user", mapping={"name": "x", "visits": 1}).hincrby("user", "visits")
            pipeline.rpush("todo", "a", "b").lmove("todo", "done").sadd("tags", "x", "y")
            pipeline.zadd("board", {"a": 1.5, "b": 1}).xadd("log", {"n": 1}, id="1-1")
            self.assertEqual(pipeline.execute(), [2, 2, 2, b"a", 2, 2, b"1-1"])
            pipeline.hgetall("user").lrange("done", 0, -1).smembers("tags")
            pipeline.zscore("board", "a").zrange("board", 0, -1).xrange("log")
            expected = [{b"name": b"x", b"visits": b"2"}, [b"a"], {b"x", b"y"}]
            expected += [1.5, [b"b", b"a"], [(b"1-1", {b"n": b"1"})]]
            self.assertEqual(pipeline.execute(), expected)

    def test_a_script_is_loaded_again_after_a_flush(self):
        add = self.client.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
        self.assertEqual(add(["sum"], [2]), 2)
        self.client.script_flush()
        self.assertEqual(add(["sum"], [3]), 5)
        self.client.script_flush()
        self.assertEqual(add(["sum"], [4], self.client.pipeline()).execute(), [9])


class Lock(Case):
    def test_it_excludes_others(self):
        def count(_):
            with self.client.lock("mutex", sleep=0.002, blocking_timeout=PATIENCE):
                self.client.set("count", int(self.client.get("count") or 0) + 1)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(60)))
        self.assertEqual(self.client.mget("count", "mutex"), [b"60", None])

    def test_only_its_owner_extends_and_releases_it(self):
        first, second = (self.client.lock("door", timeout=1000) for _ in range(2))
        self.assertTrue(first.acquire())
        self.assertFalse(second.acquire(blocking=False))
        first.extend(1000)
        self.assertGreater(self.client.ttl("door"), 1000)
        first.reacquire()
        self.assertLessEqual(self.client.ttl("door"), 1000)
        first.extend(0.01, replace_ttl=True)
        self.assertTrue(second.acquire(blocking_timeout=PATIENCE))
        self.assertRaises(LockNotOwnedError, first.release)
        self.assertTrue(second.owned())


class ClientSideCache(Case):
    def setUp(self):
        self.cached = redis.Redis.from_url(URL, protocol=3, cache_config=CacheConfig())
        self.addCleanup(self.cached.close)

    def test_repeated_reads_stay_in_the_client(self):
        self.client.set("price", 1)
        self.assertEqual(self.cached.get("price"), b"1")
        before = self.client.info("stats")["total_commands_processed"]
        self.assertEqual({self.cached.get("price") for _ in range(100)}, {b"1"})
        self.assertLess(self.client.info("stats")["total_commands_processed"] - before, 10)

    def test_writes_expiry_and_flushes_reach_it(self):
        for key in map(str, range(6)):
            self.client.hset(key, "field", "old")
            self.assertEqual(self.cached.hget(key, "field"), b"old")
            self.client.hset(key, "field", "new")
            wait_until(lambda key=key: self.cached.hget(key, "field") == b"new")

        self.client.set("brief", "x", px=500)
        self.cached.get("brief")
        time.sleep(0.5)
        wait_until(lambda: self.cached.get("brief") is None)

        self.client.flushall()
        wait_until(lambda: self.cached.hget("0", "field") is None)
