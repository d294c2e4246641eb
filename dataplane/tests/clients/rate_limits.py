"""Each strategy of the `limits` package."""

from concurrent.futures import ThreadPoolExecutor

from limits import parse, storage, strategies
from support import URL, Case, wait_until


class FixedWindow(Case):
    strategy = strategies.FixedWindowRateLimiter

    def setUp(self):
        self.storage = storage.storage_from_string(URL)
        self.limiter = self.strategy(self.storage)
        self.assertTrue(self.storage.check())

    def test_a_crowd_gets_exactly_the_limit(self):
        limit = parse("25/year")
        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(sum(pool.map(lambda _: self.limiter.hit(limit, "a"), range(80))), 25)
        self.assertFalse(self.limiter.test(limit, "a"))
        self.assertTrue(self.limiter.hit(limit, "b", cost=10))
        self.assertEqual(self.limiter.get_window_stats(limit, "b").remaining, 15)

    def test_the_window_passes(self):
        limit = parse("2/second")
        wait_until(lambda: not self.limiter.hit(limit, "c"))
        wait_until(lambda: self.limiter.hit(limit, "c"))

    def test_clearing(self):
        limit, users = parse("1/year"), "defghi"
        self.assertTrue(all(self.limiter.hit(limit, user) for user in users))
        self.limiter.clear(limit, "d")
        self.assertEqual([user for user in users if self.limiter.test(limit, user)], ["d"])
        # This script finds its keys with KEYS, so it declares none of them.
        self.assertGreaterEqual(self.storage.reset(), 5)
        self.assertEqual(self.client.dbsize(), 0)


class MovingWindow(FixedWindow):
    strategy = strategies.MovingWindowRateLimiter


class SlidingWindowCounter(FixedWindow):
    strategy = strategies.SlidingWindowCounterRateLimiter
