// What the Node suites share: the loopback server at SERVER_PORT, and polling.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

export const PATIENCE_MS = 40_000;
export const address = { host: "127.0.0.1", port: Number(process.env.SERVER_PORT) };
assert.ok(address.port, "SERVER_PORT must name the port of a server that may be emptied");

export async function waitUntil(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${condition}`);
    await sleep(10);
  }
}
