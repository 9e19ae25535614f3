import { useNow } from "../lib/clock";
import { duration, localTime } from "../lib/format";

export function Ago({ time }: { time: number }): JSX.Element {
  const seconds = useNow() - time;
  return (
    <time dateTime={new Date(time * 1000).toISOString()} title={localTime(time)}>
      {seconds < 5 ? "just now" : `${duration(seconds).split(" ")[0]} ago`}
    </time>
  );
}

export function Countdown({ to }: { to: number }): JSX.Element {
  const seconds = to - useNow();
  return (
    <strong role="timer" className="countdown">
      {seconds > 0 ? `Next try in ${duration(seconds)}` : "Trying again now"}
    </strong>
  );
}
