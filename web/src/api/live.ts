// Follows the server's stream of changes. It carries no state: pages read again what they show.

import { Store } from "../lib/store";
import { request } from "./client";

export const changes = new Store(0);
export const readings = new Store(0);
export const disconnected = new Store(false);

const silenceMs = 12_000; // The server speaks at least every five seconds.
const retryMsMax = 5000;

export const refresh = (): void => changes.set(changes.get() + 1);

// With fetch, since EventSource cannot send a token.
async function listen(connection: AbortController, onHeard: () => void): Promise<void> {
  let watchdog = setTimeout(() => connection.abort(), silenceMs);
  try {
    const response = await request("v1/stream", { signal: connection.signal });
    const reader = (response.body as ReadableStream<Uint8Array>).pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => connection.abort(), silenceMs);
      onHeard();
      const lines = (rest + piece.value).split("\n");
      rest = lines.pop() ?? "";
      if (lines.includes("event: change")) refresh();
      if (lines.includes("event: readings")) readings.set(readings.get() + 1);
    }
  } finally {
    clearTimeout(watchdog);
  }
}

/** Returns how to stop. A hidden tab lets go, since a browser allows only six connections to one server. */
export function followChanges(): () => void {
  let connection: AbortController | undefined;
  let retry = 0;
  let failures = 0;

  function stop(): void {
    clearTimeout(retry);
    const old = connection;
    connection = undefined;
    old?.abort();
  }

  async function connect(): Promise<void> {
    stop();
    if (document.hidden) return;
    const own = new AbortController();
    connection = own;
    await listen(own, () => {
      failures = 0;
      disconnected.set(false);
    }).catch(() => {});
    if (connection !== own) return;
    disconnected.set(true);
    retry = setTimeout(connect, Math.min(250 * 2 ** failures++, retryMsMax));
  }

  document.addEventListener("visibilitychange", connect);
  connect();
  return () => {
    document.removeEventListener("visibilitychange", connect);
    stop();
    disconnected.set(false);
  };
}
