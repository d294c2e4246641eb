"""Django's Redis cache backend, and sessions kept in it."""

import asyncio

import django
from django.conf import settings
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import cache
from support import URL, Case, wait_until

settings.configure(
    CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": URL}}
)
django.setup()


class Cache(Case):
    def test_values(self):
        self.assertTrue(cache.add("user", {"name": "é", "roles": [1, 2]}))
        self.assertFalse(cache.add("user", "other"))
        self.assertEqual(cache.get_or_set("user", "other"), {"name": "é", "roles": [1, 2]})
        self.assertIsNone(cache.get("user", version=2))
        self.assertEqual((cache.delete("user"), cache.delete("user")), (True, False))

    def test_many(self):
        pages = {f"page:{nth}": "x" * nth for nth in range(200)}
        self.assertEqual(cache.set_many(pages), [])
        self.assertEqual(asyncio.run(cache.aget_many([*pages, "absent"])), pages)
        cache.delete_many(list(pages)[1:])
        self.assertEqual(cache.get_many(pages), {"page:0": ""})
        self.assertTrue(cache.clear())
        self.assertFalse(cache.has_key("page:0"))

    def test_counters(self):
        self.assertRaises(ValueError, cache.incr, "hits")
        cache.set("hits", 1)
        self.assertEqual((cache.incr("hits", 5), cache.decr("hits"), cache.get("hits")), (6, 5, 5))

    def test_timeouts(self):
        cache.set("brief", "x")
        self.assertIn(self.client.ttl(cache.make_key("brief")), range(200, 301))
        self.assertTrue(cache.touch("brief", None))
        self.assertEqual(self.client.ttl(cache.make_key("brief")), -1)
        self.assertTrue(cache.touch("brief", 1))
        wait_until(lambda: cache.get("brief") is None)

    def test_sessions(self):
        session = SessionStore()
        session["cart"] = [7]
        session.save()
        key = session.session_key
        self.assertEqual(SessionStore(key)["cart"], [7])
        session.flush()
        self.assertFalse(session.exists(key))
