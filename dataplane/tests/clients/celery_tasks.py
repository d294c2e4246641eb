"""Celery with the server as broker and result backend, and a prefork worker."""

import time

from celery import Celery, chord, group
from support import PATIENCE, URL, Case, wait_until

app = Celery("celery_tasks", broker=f"{URL}/0", backend=f"{URL}/1")


@app.task
def add(left, right):
    return left + right


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def now():
    return time.time()


@app.task(bind=True, max_retries=2)
def fail(self, times):
    if self.request.retries < times:
        raise self.retry(exc=ValueError("not yet"), countdown=0)
    return self.request.retries


class Tasks(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.start_worker("celery", "--app", "celery_tasks", "worker", "--concurrency", "2")

    def test_chains_groups_and_chords(self):
        self.assertEqual((add.s(1, 2) | add.s(4)).delay().get(PATIENCE), 7)
        doubles = [add.s(nth, nth) for nth in range(20)]
        self.assertEqual(group(doubles).delay().get(PATIENCE), list(range(0, 40, 2)))
        self.assertEqual(chord([add.s(1, 2), add.s(3, 4)])(total.s()).get(PATIENCE), 10)

    def test_countdown(self):
        began = time.time()
        self.assertGreater(now.apply_async(countdown=1).get(PATIENCE), began + 0.9)

    def test_retries_and_failure(self):
        self.assertEqual(fail.delay(2).get(PATIENCE), 2)
        self.assertRaisesRegex(ValueError, "not yet", fail.delay(3).get, PATIENCE)
        # A retry is queued before its state is stored, so only a plain failure has a sure state.
        result = add.delay(1, "a")
        self.assertRaises(TypeError, result.get, PATIENCE)
        self.assertEqual(app.AsyncResult(result.id).state, "FAILURE")

    def test_remote_control_and_acknowledgements(self):
        wait_until(lambda: app.control.ping(limit=1))
        [tasks] = app.control.inspect(timeout=PATIENCE, limit=1).registered().values()
        self.assertIn("celery_tasks.add", tasks)
        wait_until(lambda: not self.client.exists("celery", "unacked", "unacked_index"))
