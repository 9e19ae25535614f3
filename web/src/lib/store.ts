import { useSyncExternalStore } from "react";

/** A value that lives outside React, and that components can follow. */
export class Store<T> {
  private listeners = new Set<() => void>();

  constructor(private value: T) {}

  get = (): T => this.value;

  set(value: T): void {
    if (Object.is(value, this.value)) return;
    this.value = value;
    for (const listener of [...this.listeners]) listener();
  }

  subscribe = (listener: () => void): (() => void) => {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  };
}

export function useStore<T>(store: Store<T>): T {
  return useSyncExternalStore(store.subscribe, store.get);
}

/** A text that outlives the page and is the same in every tab. Where storage is forbidden, it lasts for the page. */
export function keptStore(key: string): Store<string> {
  const store = new Store("");
  try {
    store.set(localStorage.getItem(key) ?? "");
    store.subscribe(() => (store.get() ? localStorage.setItem(key, store.get()) : localStorage.removeItem(key)));
    addEventListener("storage", () => store.set(localStorage.getItem(key) ?? ""));
  } catch {}
  return store;
}
