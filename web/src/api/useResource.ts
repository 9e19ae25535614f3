import { useCallback, useEffect, useState } from "react";
import type { Store } from "../lib/store";
import { type ApiError, asApiError, get } from "./client";
import { changes } from "./live";

export type Resource<T> = { data?: T; error?: ApiError; stale?: boolean };
export type Triggers = ReadonlyArray<Store<number>>;

export const onChanges: Triggers = [changes];
export const once: Triggers = [];

const restMsLeast = 700;

/**
 * Keeps loading as its triggers fire, one request at a time and never taking over a fifth of the time. What was loaded
 * stays through an error, and as `stale` through a change of `load`. Both arguments must be stable.
 */
export function useLoaded<T>(load: (signal: AbortSignal) => Promise<T>, triggers = onChanges): Resource<T> {
  const [state, setState] = useState<Resource<T> & { from?: unknown }>({});

  useEffect(() => {
    const leaving = new AbortController();
    let busy = false;
    let wanted = false;
    let failed = false;

    async function run(): Promise<void> {
      wanted = busy;
      if (busy || leaving.signal.aborted) return;
      busy = true;
      const began = performance.now();
      const result: Resource<T> = await load(leaving.signal).then(
        (data) => ({ data }),
        (error) => ({ error: asApiError(error) }),
      );
      if (leaving.signal.aborted) return;
      failed = result.error !== undefined;
      setState((old) => ({ data: old.from === load ? old.data : undefined, ...result, from: load }));
      setTimeout(
        () => {
          busy = false;
          if (wanted) run();
        },
        Math.max(restMsLeast, 4 * (performance.now() - began)),
      );
    }

    const stops = [...triggers.map((trigger) => trigger.subscribe(run)), changes.subscribe(() => failed && run())];
    run();
    return () => {
      leaving.abort();
      for (const stop of stops) stop();
    };
  }, [load, triggers]);

  return state.from === load ? state : { data: state.data, stale: true };
}

export function useResource<T>(path: string, triggers = onChanges): Resource<T> {
  return useLoaded(
    useCallback((signal: AbortSignal) => get<T>(path, signal), [path]),
    triggers,
  );
}
