// Single-flight loading on Heatsink with node-redis. Copy this file into your project.

import { ErrorReply } from "redis";

/** What is needed of a client from `createClient`. It must give strings, as it does by default. */
export interface Client {
  sendCommand(args: string[]): Promise<unknown>;
  duplicate(): Client;
  on(event: "error", listener: () => void): unknown;
  connect(): Promise<unknown>;
  destroy(): void;
  readonly isOpen: boolean;
}

export interface Options {
  ttlMs: number;
  /** With less than this of the TTL left, one caller reloads the key in the background. */
  refreshMs?: number;
  /** A loader that takes longer loses its turn to a waiting caller. */
  termMs?: number;
  /** How long to wait for another caller's load. */
  waitMs?: number;
}

/** Another caller's loader failed while this one waited for it. */
export class LoadFailed extends Error {}
/** Another caller is still loading after `waitMs`. */
export class WaitTimeout extends Error {}

type Turn = ["value", string] | ["load", string] | ["refresh", string, string];

/** Gives the key's value. If it has none, one caller among all processes runs its loader. */
export async function getOrLoad(
  client: Client,
  key: string,
  loader: () => Promise<string>,
  { ttlMs, refreshMs = 0, termMs = 10_000, waitMs = 30_000 }: Options,
): Promise<string> {
  const send = (on: Client, ...args: (string | number)[]) => on.sendCommand(args.map(String));

  async function ask(on: Client, wait: number): Promise<Turn> {
    try {
      const options = ["TERM", termMs, "REFRESH", refreshMs, "WAIT", wait];
      return (await send(on, "LEASE.GET", key, ...options)) as Turn;
    } catch (error) {
      const [code, ...words] = error instanceof ErrorReply ? error.message.split(" ") : [];
      if (code === "WAITTIMEOUT") throw new WaitTimeout(words.join(" "));
      if (code === "LOADFAILED") throw new LoadFailed(words.join(" "));
      throw error;
    }
  }

  async function load(token: string): Promise<string> {
    try {
      const value = await loader();
      // This stores nothing if the key was written or deleted meanwhile.
      await send(client, "LEASE.SET", key, token, value, "PX", ttlMs);
      return value;
    } catch (error) {
      await send(client, "LEASE.FAIL", key, token, String(error)).catch(() => undefined);
      throw error;
    }
  }

  let own: Client | undefined;
  try {
    const turn = await ask(client, 0).catch(async (error: unknown) => {
      if (!(error instanceof WaitTimeout)) throw error;
      // Waiting on the shared connection would block all its commands, the loader's too. This one
      // stays open to the end: it may inherit the lease, and a lease ends with its connection.
      own = client.duplicate();
      own.on("error", () => {
        if (own?.isOpen) own.destroy();
      });
      await own.connect();
      return ask(own, waitMs);
    });

    if (turn[0] === "load") return await load(turn[1]);
    if (turn[0] === "refresh") {
      load(turn[2]).catch((error: unknown) => {
        console.error("cannot refresh %j:", key, error);
      });
    }
    return turn[1];
  } finally {
    if (own?.isOpen) own.destroy();
  }
}
