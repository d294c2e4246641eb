import assert from "node:assert/strict";
import { test } from "node:test";

import { createClient, WatchError } from "redis";

import { address, waitUntil } from "./support.js";

async function connect(t, options = {}) {
  const client = await createClient({ socket: address, ...options }).connect();
  t.after(() => client.destroy());
  await client.flushAll();
  return client;
}

test("a transaction over every type", async (t) => {
  const client = await connect(t);
  const writes = client.multi().hSet("user", { name: "é" }).rPush("todo", ["a", "b"]);
  writes.sAdd("tags", "x").zAdd("board", { value: "a", score: 1.5 }).xAdd("log", "1-1", { n: "1" });
  assert.deepEqual(await writes.exec(), [1, 2, 1, 1, "1-1"]);
  assert.deepEqual({ ...(await client.hGetAll("user")) }, { name: "é" });
  assert.deepEqual(await client.blPop("todo", 0), { key: "todo", element: "a" });
  assert.deepEqual(await client.sMembers("tags"), ["x"]);
  assert.deepEqual(await client.zRangeWithScores("board", 0, -1), [{ value: "a", score: 1.5 }]);
  assert.equal(await client.eval("return redis.call('XLEN', KEYS[1])", { keys: ["log"] }), 1);
});

test("commands of one tick share a pipeline, and a scan finds their keys", async (t) => {
  const client = await connect(t);
  const names = Array.from({ length: 300 }, (_, nth) => `user:${nth}`);
  const counts = await Promise.all([...names, ...names].map((name) => client.incr(name)));
  assert.deepEqual(counts, [...names.map(() => 1), ...names.map(() => 2)]);
  const found = [];
  for await (const keys of client.scanIterator()) found.push(...keys);
  assert.deepEqual(new Set(found), new Set(names));
});

test("a watched write aborts the transaction", async (t) => {
  const [client, other] = [await connect(t), await connect(t)];
  await client.watch("stock");
  await other.set("stock", "1");
  await assert.rejects(client.multi().set("stock", "2").exec(), WatchError);
  assert.equal(await client.get("stock"), "1");
});

test("a consumer group and a pattern subscription", async (t) => {
  const [client, reader] = [await connect(t), await connect(t)];
  await client.xGroupCreate("log", "group", "$", { MKSTREAM: true });
  const read = reader.xReadGroup("group", "me", { key: "log", id: ">" }, { BLOCK: 0 });
  const id = await client.xAdd("log", "*", { n: "1" });
  const [{ messages }] = await read;
  assert.deepEqual(messages.map((entry) => [entry.id, entry.message.n]), [[id, "1"]]);
  assert.equal((await client.xPending("log", "group")).pending, 1);
  assert.equal(await client.xAck("log", "group", id), 1);

  const heard = [];
  await reader.pSubscribe("news.*", (message, channel) => heard.push([channel, message]));
  assert.equal(await client.publish("news.eu", "hello"), 1);
  await waitUntil(() => heard.length);
  assert.deepEqual(heard, [["news.eu", "hello"]]);
});

test("the client-side cache hits, and hears of writes", async (t) => {
  const [cached, writer] = [await connect(t, { RESP: 3, clientSideCache: {} }), await connect(t)];
  await writer.set("price", "1");
  await waitUntil(async () => {
    assert.equal(await cached.get("price"), "1");
    return cached.clientSideCache.stats().hitCount > 0;
  });
  await writer.set("price", "2");
  await waitUntil(async () => (await cached.get("price")) === "2");
});
