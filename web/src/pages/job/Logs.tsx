import { type ReactNode, useLayoutEffect, useMemo, useRef, useState } from "react";
import { get, jobPath, type Page } from "../../api/client";
import type { Job, LogLine } from "../../api/schema";
import { onChanges, once, useLoaded } from "../../api/useResource";
import { Search } from "../../components/Search";
import { Empty, Loaded } from "../../components/States";
import { localTime } from "../../lib/format";
import { linkWith, replace, useRoute, withQuery } from "../../lib/route";

const batch = 500;

/** Loads the newest lines that match, and after that only what is new. */
function tailLoader(path: string, count: number): (signal: AbortSignal) => Promise<Page<LogLine>> {
  let tail: Page<LogLine> = { data: [], has_more: false };
  return async (signal) => {
    const after = tail.data.at(-1)?.id;
    const news = after === undefined ? undefined : await get<Page<LogLine>>(`${path}&after=${after}`, signal);
    if (news && !news.has_more) {
      const lines = [...tail.data, ...news.data];
      tail = { data: lines.slice(-count), has_more: tail.has_more || lines.length > count };
    } else {
      const newest = await get<Page<LogLine>>(`${path}&order=desc`, signal);
      tail = { data: newest.data.reverse(), has_more: newest.has_more };
    }
    return tail;
  };
}

function highlighted(text: string, sought: string): ReactNode {
  const at = sought ? text.toLowerCase().indexOf(sought.toLowerCase()) : -1;
  if (at < 0) return text;
  return (
    <>
      {text.slice(0, at)}
      <mark>{text.slice(at, at + sought.length)}</mark>
      {text.slice(at + sought.length)}
    </>
  );
}

function Choice({ name, values }: { name: string; values: number[] }): JSX.Element {
  return (
    <select
      aria-label={name}
      value={useRoute().query.get(name) ?? ""}
      onChange={(event) => replace(linkWith({ [name]: event.target.value }))}
    >
      <option value="">Every {name}</option>
      {values.map((value) => (
        <option key={value} value={value}>
          {name} {value}
        </option>
      ))}
    </select>
  );
}

export function Logs({ job }: { job: Job }): JSX.Element {
  const { query } = useRoute();
  const filters = { q: query.get("q") ?? "", rank: query.get("rank"), attempt: query.get("attempt") };
  const [count, setCount] = useState(batch);
  const [follow, setFollow] = useState(true);
  const path = withQuery(jobPath(job.id, "/logs"), { ...filters, limit: count });
  const load = useMemo(() => tailLoader(path, count), [path, count]);
  const resource = useLoaded(load, follow ? onChanges : once); // Lines hold still for whoever is reading them.
  const ranks = Math.max(1, ...job.attempts.map((attempt) => attempt.devices ?? 1));
  const view = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (follow && view.current) view.current.scrollTop = view.current.scrollHeight;
  });

  function showEarlier(): void {
    setFollow(false);
    setCount(Math.min(count * 4, 10_000));
  }

  const linesOf = ({ data, has_more }: Page<LogLine>): JSX.Element => (
    <div
      ref={view}
      className="lines log"
      role="log"
      aria-label="Log"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it.
      tabIndex={0}
      onScroll={({ currentTarget: box }) =>
        box.scrollHeight - box.scrollTop - box.clientHeight > 40 && setFollow(false)
      }
    >
      {has_more && count < 10_000 && (
        <button type="button" onClick={showEarlier}>
          Show earlier lines
        </button>
      )}
      {has_more && count >= 10_000 && <p className="muted">For earlier lines, search, or run: hone logs {job.id}</p>}
      {data.map((line) => (
        <div key={line.id}>
          <span className="gutter" title={localTime(line.created_at)}>
            {line.attempt === 0 ? "check" : `try ${line.attempt}`}
            {ranks > 1 && ` rank ${line.rank}`}
          </span>
          <span>{highlighted(line.text, filters.q)}</span>
        </div>
      ))}
    </div>
  );
  const isFiltered = Object.values(filters).some(Boolean);
  return (
    <>
      <div className="row">
        <Search label="Search the log" value={filters.q} onSettle={(q) => replace(linkWith({ q }))} />
        <Choice name="rank" values={Array.from({ length: ranks }, (_, rank) => rank)} />
        <Choice name="attempt" values={job.attempts.map((attempt) => attempt.number)} />
        <label className="row push">
          <input type="checkbox" checked={follow} onChange={(event) => setFollow(event.target.checked)} /> Follow
        </label>
      </div>
      <div className="card">
        <Loaded resource={resource}>
          {(tail) =>
            tail.data.length > 0 ? (
              linesOf(tail)
            ) : (
              <Empty icon="search" title={isFiltered ? "No line matches" : "No log yet"}>
                {isFiltered
                  ? "Change the search, the rank or the attempt."
                  : "Lines appear here once a worker starts the job."}
              </Empty>
            )
          }
        </Loaded>
      </div>
    </>
  );
}
