// The charts of one job or of several, with their controls, which live in the URL.

import { useCallback } from "react";
import { get, jobPath } from "../api/client";
import type { Curve, CurveSet, Curves } from "../api/schema";
import { useLoaded } from "../api/useResource";
import { Card } from "../components/Card";
import { Loaded } from "../components/States";
import { bytes, figure, scientific, short, whole } from "../lib/format";
import { go, linkWith, replace, useRoute, withQuery } from "../lib/route";
import { scores, scoreTitles } from "../lib/scores";
import { type Series, seriesColours } from "./config";
import { LineChart } from "./LineChart";
import type { Mark } from "./overlay";

type Metric = {
  field: keyof CurveSet;
  title: string;
  format: (value: number | undefined) => string;
  noisy?: boolean;
  fromZero?: boolean;
  /** The whole job's, even if it has several adapters. */
  joint?: boolean;
  /** Of evaluations, which are few enough for a dot each. */
  dots?: boolean;
};

const scoreMetrics: Metric[] = scores.map((field) => ({
  field,
  title: scoreTitles[field],
  format: figure,
  dots: true,
}));
const metrics: Metric[] = [
  { field: "loss", title: "Loss", format: figure, noisy: true },
  { field: "eval_loss", title: "Evaluation loss", format: figure, dots: true },
  ...scoreMetrics,
  { field: "learning_rate", title: "Learning rate", format: scientific, fromZero: true },
  { field: "grad_norm", title: "Gradient norm", format: figure, noisy: true },
  { field: "tokens_per_second", title: "Tokens per second", format: short, noisy: true, fromZero: true, joint: true },
  { field: "memory_bytes", title: "Memory", format: bytes, fromZero: true, joint: true },
];
const noCurve: Curve = { step: [], mean: [], min: [], max: [] };

type Run = { id: string; label: string; step: number };
type View = { from: number; to?: number; smoothing: number; logarithmic: boolean; hidden: string[] };

function useView(): View {
  const { query } = useRoute();
  const number = (name: string): number => Math.max(Math.floor(Number(query.get(name))) || 0, 0);
  const from = number("from");
  return {
    from,
    to: number("to") > from ? number("to") : undefined,
    smoothing: Math.min(number("smooth"), 99),
    logarithmic: query.has("log"),
    hidden: query.get("hide")?.split(",") ?? [],
  };
}

function Controls({ view, lastStep, withMarks }: { view: View; lastStep: number; withMarks: boolean }): JSX.Element {
  const zoomed = view.from > 0 || view.to !== undefined;
  return (
    <div className="row toolbar">
      <label className="row">
        Smoothing
        <input
          type="range"
          min={0}
          max={99}
          value={view.smoothing}
          onChange={(event) => replace(linkWith({ smooth: Number(event.target.value) || null }))}
        />
      </label>
      <label className="row">
        <input
          type="checkbox"
          checked={view.logarithmic}
          onChange={(event) => replace(linkWith({ log: event.target.checked }))}
        />
        Log scale
      </label>
      {lastStep >= 20 && (
        <a href={linkWith({ from: zoomed ? null : Math.floor(lastStep * 0.9), to: null })}>
          {zoomed ? `Steps ${whole(view.from)} to ${whole(view.to ?? lastStep)}: show all` : "Zoom to the last tenth"}
        </a>
      )}
      <span className="muted push wide-only">Drag across a chart to zoom</span>
      {withMarks && <span className="key checkpoint">Checkpoint</span>}
      {withMarks && <span className="key restart">Restart</span>}
    </div>
  );
}

/** Each name shows or hides its adapter's curves, since the colours repeat among many. */
function Legend({ names, hidden }: { names: string[]; hidden: string[] }): JSX.Element {
  const toggled = (name: string): string[] =>
    hidden.includes(name) ? hidden.filter((other) => other !== name) : [...hidden, name];
  return (
    <fieldset className="row legend" aria-label="Adapters in the charts">
      {names.map((name, at) => (
        <button
          key={name}
          type="button"
          className="plain"
          aria-pressed={!hidden.includes(name)}
          onClick={() => replace(linkWith({ hide: toggled(name).join(",") || null }))}
        >
          <span className="swatch" style={{ background: `var(--series-${at % seriesColours})` }} />
          {name}
        </button>
      ))}
    </fieldset>
  );
}

export function ChartGrid({ runs, marks }: { runs: Run[]; marks?: Mark[] }): JSX.Element {
  const view = useView();
  const paths = runs
    .map(({ id }) => withQuery(jobPath(id, "/curves"), { points: 400, from: view.from, to: view.to }))
    .join(" ");
  const resource = useLoaded(
    useCallback(
      (signal: AbortSignal) => Promise.all(paths.split(" ").map((path) => get<Curves>(path, signal))),
      [paths],
    ),
  );

  // Jobs are compared by their means, and one job's adapters with each other.
  const adaptersIn = (all: Curves[]): Curves["adapters"] => (all.length === 1 && all[0]?.adapters) || [];

  function seriesOf({ field, joint }: Metric, all: Curves[]): Series[] {
    const adapters = adaptersIn(all);
    if (adapters.length === 0)
      return all.map((curves, at) => ({ label: runs[at]?.label ?? "", curve: curves[field] ?? noCurve }));
    if (joint) return [{ label: "All adapters", curve: all[0]?.[field] ?? noCurve, neutral: true }];
    // One that is hidden keeps its place, and so the others their colours.
    return adapters.map((own) => ({
      label: own.name,
      curve: (!view.hidden.includes(own.name) && own[field]) || noCurve,
    }));
  }

  function chartOf(metric: Metric, all: Curves[]): JSX.Element | null {
    if (all.every((curves) => !curves[metric.field])) return null;
    const series = seriesOf(metric, all);
    const lastStep = Math.max(view.from + 1, ...all.map((curves) => curves.loss.step.at(-1) ?? 0));
    const peak = Math.max(...series.flatMap(({ curve }) => curve.max));
    const { format, noisy, fromZero = false, dots = false } = metric;
    const look = {
      format,
      fromZero,
      range: [view.from, view.to ?? lastStep] as [number, number],
      smoothing: noisy ? view.smoothing / 100 : 0,
      logarithmic: view.logarithmic && !fromZero && !scoreMetrics.includes(metric),
      tickStep: metric.field === "memory_bytes" ? 2 ** Math.ceil(Math.log2(Math.max(peak, 4) / 4)) : undefined,
      dots,
    };
    const hint =
      metric.field === "eval_loss"
        ? "None here. A job needs data.eval or data.eval_fraction for this."
        : "No steps here yet.";
    return (
      <Card
        key={metric.field}
        title={metric.title}
        aside={series.length === 1 && <span className="muted">{format(series[0]?.curve.mean.at(-1))}</span>}
      >
        {Number.isFinite(peak) ? (
          <LineChart
            description={`${metric.title} up to step ${whole(lastStep)}, at most ${format(peak)}`}
            series={series}
            marks={marks ?? []}
            look={look}
            onZoom={(from, to) => go(linkWith({ from, to }))}
          />
        ) : (
          <p className="plot blank">{hint}</p>
        )}
      </Card>
    );
  }

  return (
    <>
      <Controls view={view} lastStep={Math.max(...runs.map((run) => run.step))} withMarks={marks !== undefined} />
      <Loaded resource={resource}>
        {(all) => (
          <>
            {adaptersIn(all).length > 0 && (
              <Legend names={adaptersIn(all).map(({ name }) => name)} hidden={view.hidden} />
            )}
            <div className="charts">{metrics.map((metric) => chartOf(metric, all))}</div>
          </>
        )}
      </Loaded>
    </>
  );
}
