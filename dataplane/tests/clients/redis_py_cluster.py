"""redis-py's cluster mode, against three nodes of which one is at SERVER_PORT."""

import asyncio
import unittest

import redis
import redis.asyncio
from redis.cluster import LoadBalancingStrategy
from support import PATIENCE, URL

KEYS = {f"key:{nth}": str(nth) for nth in range(40)}


class Resp2(unittest.TestCase):
    protocol = 2

    @classmethod
    def connect(cls, **options):
        options |= {"protocol": cls.protocol, "decode_responses": True}
        client = redis.RedisCluster.from_url(URL, **options)
        cls.addClassCleanup(client.close)
        return client

    @classmethod
    def setUpClass(cls):
        cls.client = cls.connect()

    def setUp(self):
        self.client.flushall()

    def test_keys_spread_over_all_nodes_and_each_is_seen_once(self):
        self.assertEqual(len(self.client.get_primaries()), 3)
        self.client.mset_nonatomic(KEYS)
        self.assertEqual(self.client.mget_nonatomic(list(KEYS)), list(KEYS.values()))
        sizes = [self.client.dbsize(target_nodes=node) for node in self.client.get_primaries()]
        self.assertEqual((sum(sizes), min(sizes) > 0), (len(KEYS), True))
        self.assertEqual(sorted(self.client.scan_iter()), sorted(KEYS))
        self.assertEqual(self.client.delete(*KEYS), len(KEYS))

    def test_the_listings_parse(self):
        self.assertEqual(self.client.cluster_info()["cluster_state"], "ok")
        self.assertEqual(len(self.client.cluster_nodes()), 3)
        self.assertEqual(len(self.client.cluster_shards()), 3)
        self.assertEqual(self.client.cluster_keyslot("key"), self.client.keyslot("key"))

    def test_pipelines_and_transactions(self):
        pipeline = self.client.pipeline()
        for key, value in KEYS.items():
            pipeline.incrby(key, value)
        self.assertEqual(pipeline.execute(), list(range(len(KEYS))))
        with self.client.pipeline(transaction=True) as transaction:
            transaction.watch("{u}a")
            transaction.multi()
            transaction.incr("{u}a").rpush("{u}b", "x")
            self.assertEqual(transaction.execute(), [1, 1])

    def test_scripts_locks_and_movable_keys(self):
        sha = self.client.script_load("return redis.call('INCR', KEYS[1])")
        self.assertEqual([self.client.evalsha(sha, 1, key) for key in KEYS], [1] * len(KEYS))
        with self.client.lock("lock", timeout=PATIENCE):
            self.assertEqual(self.client.exists("lock"), 1)
        self.client.zadd("{z}a", {"m": 1})
        self.assertEqual(self.client.zunionstore("{z}all", ["{z}a", "{z}b"]), 1)

    def test_a_stale_map_is_corrected(self):
        slots, slot = self.client.nodes_manager.slots_cache, self.client.keyslot("key")
        owner = slots[slot][0]
        slots[slot] = [next(node for node in self.client.get_primaries() if node != owner)]
        self.assertTrue(self.client.set("key", "v"))
        self.assertEqual(self.client.get_node_from_key("key").port, owner.port)

    def test_reads_meant_for_replicas_go_to_primaries(self):
        reader = self.connect(load_balancing_strategy=LoadBalancingStrategy.ROUND_ROBIN)
        self.client.set("key", "v")
        self.assertEqual([reader.get("key") for _ in range(4)], ["v"] * 4)

    def test_a_message_crosses_nodes(self):
        here, there, _ = self.client.get_primaries()
        with self.client.pubsub(node=here) as listener:
            listener.subscribe("news")
            self.assertEqual(listener.get_message(timeout=PATIENCE)["type"], "subscribe")
            self.client.publish("news", "hello", target_nodes=there)
            self.assertEqual(listener.get_message(timeout=PATIENCE)["data"], "hello")

    def test_asyncio(self):
        async def count():
            async with redis.asyncio.RedisCluster.from_url(URL, protocol=self.protocol) as client:
                return [await client.incr(key) for key in KEYS]

        self.assertEqual(asyncio.run(count()), [1] * len(KEYS))


class Resp3(Resp2):
    protocol = 3
