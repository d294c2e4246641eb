import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { Redis } from "ioredis";

import { address, waitUntil } from "./support.js";

async function connect(t) {
  const client = new Redis(address);
  t.after(() => client.disconnect());
  await client.flushall();
  return client;
}

test("pipelines and transactions over every type", async (t) => {
  const client = await connect(t);
  for (const batch of [client.pipeline(), client.multi()]) {
    batch.flushdb().hset("user", { name: "é" }).rpush("todo", "a", "b").sadd("tags", "x");
    batch.zadd("board", 1.5, "a").xadd("log", "1-1", "n", 1).incr("user");
    batch.hgetall("user").lrange("todo", 0, -1).smembers("tags");
    batch.zrange("board", 0, -1, "WITHSCORES").xrange("log", "-", "+");
    const replies = (await batch.exec()).map(([error, reply]) => error?.message.slice(0, 9) ?? reply);
    assert.deepEqual(replies.slice(0, 7), ["OK", 1, 2, 1, 1, "1-1", "WRONGTYPE"]);
    const reads = [{ name: "é" }, ["a", "b"], ["x"], ["a", "1.5"], [["1-1", ["n", "1"]]]];
    assert.deepEqual(replies.slice(7), reads);
  }
});

test("a defined command survives SCRIPT FLUSH", async (t) => {
  const client = await connect(t);
  const lua = "return redis.call('INCRBY', KEYS[1], ARGV[1])";
  client.defineCommand("add", { numberOfKeys: 1, lua });
  assert.equal(await client.add("sum", 2), 2);
  await client.script("FLUSH");
  assert.equal(await client.add("sum", 3), 5);
});

test("scan streams", async (t) => {
  const client = await connect(t);
  const names = Array.from({ length: 300 }, (_, nth) => `user:${nth}`);
  await client.mset(Object.fromEntries(names.map((name) => [name, 1])));
  await client.sadd("all", names);
  for (const stream of [client.scanStream({ match: "user:*" }), client.sscanStream("all")]) {
    assert.deepEqual(new Set((await stream.toArray()).flat()), new Set(names));
  }
});

test("a blocked pop and a subscription come back after their connections are killed", async (t) => {
  const [client, popper, listener] = [await connect(t), await connect(t), await connect(t)];
  const ids = [await popper.client("ID"), await listener.client("ID")];
  await listener.subscribe("news");
  const popped = popper.blpop("todo", 0);
  for (const id of ids) assert.equal(await client.client("KILL", "ID", id), 1);

  const message = once(listener, "message");
  await waitUntil(() => client.publish("news", "hello"));
  assert.deepEqual(await message, ["news", "hello"]);
  await client.rpush("todo", "a");
  assert.deepEqual(await popped, ["todo", "a"]);
});
