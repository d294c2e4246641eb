// ioredis's cluster mode, against three nodes of which one is at SERVER_PORT.

import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";

import { Cluster } from "ioredis";

import { address } from "./support.js";

const keys = Array.from({ length: 100 }, (_, nth) => `key:${nth}`);

async function connect(t, options) {
  const client = new Cluster([address], options);
  t.after(() => client.disconnect());
  await once(client, "ready");
  await Promise.all(client.nodes("master").map((node) => node.flushall()));
  return client;
}

test("keys spread over all nodes, and each is seen once", async (t) => {
  for (const options of [{}, { enableAutoPipelining: true }, { scaleReads: "slave" }]) {
    const client = await connect(t, options);
    await Promise.all(keys.map((key) => client.set(key, key)));
    assert.deepEqual(await Promise.all(keys.map((key) => client.get(key))), keys);
    const held = await Promise.all(client.nodes("master").map((node) => node.keys("*")));
    assert.equal(held.filter((some) => some.length > 0).length, 3);
    assert.deepEqual(held.flat().sort(), keys.toSorted());
  }
});

test("transactions and scripts within a slot", async (t) => {
  const client = await connect(t);
  const replies = await client.multi().incr("{u}a").rpush("{u}b", "x").exec();
  assert.deepEqual(replies.flat(), [null, 1, null, 1]);
  client.defineCommand("add", { numberOfKeys: 1, lua: "return redis.call('INCRBY', KEYS[1], 2)" });
  for (const key of keys.slice(0, 10)) assert.equal(await client.add(key), 2);
  await assert.rejects(client.mget("a", "b"), /CROSSSLOT/);
});

test("a stale map is corrected, for a transaction too", async (t) => {
  const client = await connect(t);
  const slot = await client.cluster("KEYSLOT", "n");
  const [owner] = client.slots[slot];
  const wrong = client.slots.find(([node]) => node !== owner)[0];
  client.slots[slot] = [wrong];
  assert.equal(await client.incr("n"), 1);
  assert.equal(client.slots[slot][0], owner);
  client.slots[slot] = [wrong];
  assert.deepEqual(await client.multi().incr("n").exec(), [[null, 2]]);
});

test("a message reaches the subscriber from every node", async (t) => {
  const [client, listener] = [await connect(t), await connect(t)];
  await listener.subscribe("news");
  for (const node of client.nodes("master")) {
    const message = once(listener, "message");
    await node.publish("news", "hello");
    assert.deepEqual(await message, ["news", "hello"]);
  }
});
