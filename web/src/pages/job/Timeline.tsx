import type { Attempt, Job, Time } from "../../api/schema";
import { Badge } from "../../components/Badge";
import { Card } from "../../components/Card";
import { counted, duration, whole } from "../../lib/format";

// In the order in which an attempt passes through them.
const parts: Array<[keyof Time, string]> = [
  ["queued", "Queued"],
  ["loading", "Loading"],
  ["redone", "Redone"],
  ["training", "Training"],
  ["evaluating", "Evaluating"],
  ["saving", "Saving"],
  ["detection", "Finding the fault"],
  ["paused", "Paused"],
];
const attemptsShown = 30;

const totalOf = (time: Time): number => parts.reduce((sum, [part]) => sum + time[part], 0);

function Bar({ time, start, age }: { time: Time; start: number; age: number }): JSX.Element {
  const spent = parts
    .filter(([part]) => time[part] > 0)
    .map(([part, label]) => ({ part, text: `${label} ${duration(time[part])}` }));
  return (
    <div className="track" role="img" aria-label={spent.map(({ text }) => text).join(", ")}>
      <div className="bar" style={{ marginLeft: `${(100 * start) / age}%`, width: `${(100 * totalOf(time)) / age}%` }}>
        {spent.map(({ part, text }) => (
          <span
            key={part}
            className={`spent-${part}`}
            style={{ flexGrow: (1000 * time[part]) / totalOf(time) }}
            title={text}
          />
        ))}
      </div>
    </div>
  );
}

// The API's times are whole seconds, so each start is kept after the end before it, and leaves room for what follows.
function startsOf(job: Job, age: number): number[] {
  let end = 0;
  let toCome = job.attempts.reduce((sum, attempt) => sum + totalOf(attempt.time), 0);
  return job.attempts.map((attempt) => {
    const start = Math.max(end, Math.min(attempt.started_at - job.created_at, age - toCome));
    end = start + totalOf(attempt.time);
    toCome -= totalOf(attempt.time);
    return start;
  });
}

function placeOf(attempt: Attempt): string {
  const devices = attempt.devices !== null && attempt.devices > 1 ? `, ${counted(attempt.devices, "device")}` : "";
  return `steps ${whole(attempt.start_step)} to ${whole(Math.max(attempt.last_step, attempt.start_step))} on ${attempt.workers.join(", ")}${devices}`;
}

export function Timeline({ job }: { job: Job }): JSX.Element {
  const age = totalOf(job.time) || 1;
  const starts = startsOf(job, age);
  return (
    <Card title="Where the time went" aside={<span className="muted">{duration(age)} in all</span>}>
      <div className="stack">
        <Bar time={job.time} start={0} age={age} />
        <div className="row legend">
          {parts
            .filter(([part]) => job.time[part] >= 0.05)
            .map(([part, label]) => (
              <span key={part}>
                <span className={`swatch spent-${part}`} />
                {label} <span className="muted">{duration(job.time[part])}</span>
              </span>
            ))}
        </div>
        {job.attempts.length > attemptsShown && <p className="muted">The latest {attemptsShown} attempts:</p>}
        {job.attempts
          .map((attempt, at) => (
            <div key={attempt.number} className="attempt">
              <div className="row">
                <strong>Attempt {attempt.number}</strong>
                <span className="muted">{placeOf(attempt)}</span>
                <span className="push">
                  <Badge status={attempt.status} />
                </span>
              </div>
              <Bar time={attempt.time} start={starts[at] ?? 0} age={age} />
              {attempt.inexact_because && (
                <p className="muted">Differs in rounding from an unbroken run: {attempt.inexact_because}.</p>
              )}
            </div>
          ))
          .slice(-attemptsShown)}
      </div>
    </Card>
  );
}
