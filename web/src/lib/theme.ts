import { keptStore, Store } from "./store";

const choice = keptStore("hone.theme");
const system = matchMedia("(prefers-color-scheme: dark)");

export const theme = new Store<"light" | "dark">("light");

function apply(): void {
  const wanted = (choice.get() ? choice.get() === "dark" : system.matches) ? "dark" : "light";
  document.documentElement.dataset.theme = wanted;
  theme.set(wanted);
}
choice.subscribe(apply);
system.addEventListener("change", apply);
apply();

/** Choosing what the system has anyway goes back to following it. */
export function toggleTheme(): void {
  const wantsDark = theme.get() === "light";
  choice.set(wantsDark === system.matches ? "" : wantsDark ? "dark" : "light");
}

/** A colour of the present theme, for a canvas, which cannot read CSS variables. */
export function colour(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}
