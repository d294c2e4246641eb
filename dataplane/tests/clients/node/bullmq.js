import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

import { address, PATIENCE_MS, waitUntil } from "./support.js";

/** A fresh queue with its events. An error event of anything opened fails the test. */
async function setUp(t) {
  const [name, options] = [randomUUID(), { connection: address }];
  const [opened, errors] = [[], []];
  const open = (thing) => {
    opened.push(thing.on("error", (error) => errors.push(error)));
    return thing;
  };
  t.after(async () => {
    const beforeClosing = [...errors];
    await Promise.all(opened.map((thing) => thing.close()));
    assert.deepEqual(beforeClosing, []);
  });
  const queue = open(new Queue(name, options));
  const events = open(new QueueEvents(name, { ...options, lastEventId: "0" }));
  await events.waitUntilReady();
  return {
    queue,
    events,
    flows: () => open(new FlowProducer(options)),
    work: (processor) => open(new Worker(name, processor, options)),
    result: (job) => job.waitUntilFinished(events, PATIENCE_MS),
  };
}

test("two workers run each job once", async (t) => {
  const { queue, work } = await setUp(t);
  const [numbers, seen] = [[...Array(50).keys()], []];
  const square = async ({ data }) => seen.push(data.n) && data.n ** 2;
  work(square);
  work(square);
  await queue.addBulk(numbers.map((n) => ({ name: "square", data: { n } })));
  await waitUntil(async () => (await queue.getCompletedCount()) === 50);
  assert.deepEqual(seen.sort((a, b) => a - b), numbers);
  for (const job of await queue.getCompleted()) assert.equal(job.returnvalue, job.data.n ** 2);
  assert.equal((await queue.getWorkers()).length, 2);
});

test("priorities and delays decide the order", async (t) => {
  const { queue, work, result } = await setUp(t);
  await queue.add("low", {}, { priority: 9 });
  await queue.add("high", {}, { priority: 1 });
  await queue.add("distant", {}, { delay: 86_400_000 });
  const order = [];
  work(async (job) => order.push(job.name) && Date.now());
  await waitUntil(() => order.length === 2);
  const delayed = await queue.add("soon", {}, { delay: 300 });
  assert.ok((await result(delayed)) >= delayed.timestamp + 300);
  assert.deepEqual(order, ["high", "low", "soon"]);
  assert.deepEqual((await queue.getDelayed()).map((job) => job.name), ["distant"]);
});

test("a failing job is retried with backoff, then kept", async (t) => {
  const { queue, work, result } = await setUp(t);
  work(async (job) => {
    if (job.attemptsMade < job.data.failures) throw new Error("not yet");
    return job.attemptsMade;
  });
  const options = { attempts: 3, backoff: { type: "exponential", delay: 20 } };
  assert.equal(await result(await queue.add("flaky", { failures: 2 }, options)), 2);
  await assert.rejects(result(await queue.add("broken", { failures: 3 }, options)), /not yet/);
  const failed = (await queue.getFailed()).map((job) => [job.name, job.attemptsMade]);
  assert.deepEqual(failed, [["broken", 3]]);
});

test("a flow's parent gets the results of its children", async (t) => {
  const { queue, flows, work, result } = await setUp(t);
  work(async (job) => Object.values(await job.getChildrenValues()).reduce((a, b) => a + b, job.data.n));
  const node = (n, ...children) => ({ name: "sum", queueName: queue.name, data: { n }, children });
  const { job } = await flows().add(node(1, node(10, node(100)), node(1000)));
  assert.equal(await result(job), 1111);
});

test("events tell a job's story, and obliterate leaves nothing", async (t) => {
  const { queue, events, work } = await setUp(t);
  const story = [];
  for (const name of ["added", "waiting", "active", "progress", "completed"]) {
    events.on(name, (event) => story.push([name, event.data ?? event.returnvalue]));
  }
  const worker = work(async (job) => {
    await job.updateProgress({ done: 0.5 });
    return "é";
  });
  await queue.add("story", {});
  await waitUntil(() => story.length === 5);
  const plain = ["added", "waiting", "active"].map((name) => [name, undefined]);
  assert.deepEqual(story, [...plain, ["progress", { done: 0.5 }], ["completed", "é"]]);

  await worker.close();
  await queue.obliterate();
  assert.deepEqual(await queue.getJobs(), []);
});
