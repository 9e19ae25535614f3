import type { Tone } from "./Badge";

export function Meter({ share, label, tone = "active" }: { share: number; label: string; tone?: Tone }): JSX.Element {
  return <progress className={tone} aria-label={label} max={1} value={Math.min(Math.max(share || 0, 0), 1)} />;
}
