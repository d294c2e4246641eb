"""RQ, with `rq worker --with-scheduler` in a process of its own."""

import operator
import time
from datetime import timedelta

from rq import Queue, Retry, Worker, get_current_job
from rq.command import send_shutdown_command, send_stop_job_command
from rq.job import JobStatus
from support import PATIENCE, URL, Case, wait_until


def succeed_at_third_attempt():
    job = get_current_job()
    attempt = job.connection.incr(f"attempts:{job.id}")
    if attempt < 3:
        raise RuntimeError("not yet")
    return attempt


class Jobs(Case):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.queue = Queue(connection=cls.client)
        cls.worker = cls.start_worker("rq.cli", "worker", "--with-scheduler", "--url", URL)

    def result(self, job):
        wait_until(lambda: job.get_status() == JobStatus.FINISHED)
        return job.return_value(refresh=True)

    def test_results_and_dependencies(self):
        jobs = [self.queue.enqueue(operator.mul, nth, nth) for nth in range(5)]
        last = self.queue.enqueue(operator.add, "a", "b", depends_on=jobs)
        self.assertEqual(last.latest_result(timeout=PATIENCE).return_value, "ab")
        self.assertEqual([self.result(job) for job in jobs], [0, 1, 4, 9, 16])
        self.assertIn(jobs[0].id, self.queue.finished_job_registry.get_job_ids())

    def test_a_scheduled_job(self):
        began = time.time()
        distant = self.queue.enqueue_in(timedelta(days=1), time.time)
        soon = self.queue.enqueue_in(timedelta(seconds=2), time.time)
        # RQ rounds the time down to whole seconds.
        self.assertGreater(self.result(soon), began + 1)
        self.assertEqual(self.queue.scheduled_job_registry.get_job_ids(), [distant.id])

    def test_a_failing_job_is_retried_kept_and_requeued(self):
        job = self.queue.enqueue(succeed_at_third_attempt, retry=Retry(max=1))
        wait_until(lambda: job.id in self.queue.failed_job_registry)
        self.assertIn("RuntimeError: not yet", job.latest_result().exc_string)
        self.queue.failed_job_registry.requeue(job.id)
        self.assertEqual(self.result(job), 3)
        self.assertNotIn(job.id, self.queue.failed_job_registry)

    def test_stopping_a_job_and_then_the_worker(self):
        """Tests run in the order of their names, so this one is last."""
        job = self.queue.enqueue(time.sleep, PATIENCE)
        wait_until(lambda: job.get_status() == JobStatus.STARTED)
        send_stop_job_command(self.client, job.id)
        wait_until(lambda: job.get_status() == JobStatus.STOPPED)
        [worker] = Worker.all(self.client)
        send_shutdown_command(self.client, worker.name)
        self.assertEqual(self.worker.wait(PATIENCE), 0)
        self.assertEqual(Worker.all(self.client), [])
