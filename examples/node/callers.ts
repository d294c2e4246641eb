// Many callers of one key, for the tests: callers.js PORT CALLERS REFRESH_MS WAIT_MS.
// The loader counts itself in `loads`, and ends when the test puts its result into `origin`.
// The process stays until it is killed, as a server would.

import { setTimeout } from "node:timers/promises";
import { createClient } from "redis";
import { getOrLoad, LoadFailed, WaitTimeout } from "./single-flight.js";

const [port, callers, refreshMs, waitMs] = process.argv.slice(2).map(Number);
const client = createClient({ socket: { host: "127.0.0.1", port } });
await client.connect();

async function loader(): Promise<string> {
  await client.incr("loads");
  let result;
  while ((result = await client.get("origin")) === null) await setTimeout(5);
  if (result === "down") throw new Error("the origin is down");
  return result;
}

async function call(): Promise<string> {
  try {
    const options = { ttlMs: 900_000, refreshMs, termMs: 600_000, waitMs };
    return `value ${await getOrLoad(client, "flats", loader, options)}`;
  } catch (error) {
    if (error instanceof LoadFailed) return `other failed: ${error.message}`;
    if (error instanceof WaitTimeout) return "timed out";
    return `own failed: ${String(error)}`;
  }
}

console.log((await Promise.all(Array.from({ length: callers ?? 1 }, call))).join("\n"));
