// Curves as Chart.js takes them.

import type { ChartDataset, ChartOptions } from "chart.js";
import type { Curve } from "../api/schema";
import { short, whole } from "../lib/format";
import { colour } from "../lib/theme";

/** A `neutral` one takes none of the colours that a legend explains. */
export type Series = { label: string; curve: Curve; neutral?: boolean };
export type Look = {
  format: (value: number) => string;
  range: [number, number];
  smoothing: number;
  logarithmic: boolean;
  fromZero: boolean;
  dots: boolean;
  tickStep?: number;
};

export const seriesColours = 8;

// Debiased, so that the first points are not dragged towards zero.
function smooth(values: number[], weight: number): number[] {
  let sum = 0;
  return values.map((value, at) => {
    sum = weight * sum + (1 - weight) * value;
    return sum / (1 - weight ** (at + 1));
  });
}

/** For each series a line of its means, over the band of its extremes: a spike of one step in a million still shows. */
export function datasetsOf(series: Series[], look: Look): ChartDataset<"line">[] {
  return series.flatMap(({ label, curve, neutral }, at) => {
    const tint = colour(neutral ? "muted" : `series-${at % seriesColours}`);
    const pointsOf = (values: number[]) => values.map((y, point) => ({ x: curve.step[point] ?? 0, y }));
    const edge = {
      borderColor: `${tint}66`,
      backgroundColor: `${tint}20`,
      borderWidth: 1,
      pointRadius: 0,
      pointHoverRadius: 0,
      order: 1,
    };
    return [
      {
        label,
        data: pointsOf(smooth(curve.mean, look.smoothing)),
        borderColor: tint,
        backgroundColor: tint,
        borderWidth: 1.75,
        clip: 4,
        borderJoinStyle: "round" as const,
        pointRadius: curve.step.length === 1 || (look.dots && curve.step.length <= 40) ? 2.5 : 0,
      },
      { ...edge, data: pointsOf(curve.max), fill: "+1" },
      { ...edge, data: pointsOf(curve.min) },
    ];
  });
}

export function optionsOf(look: Look): ChartOptions<"line"> {
  const grid = { color: colour("grid"), drawBorder: false, drawTicks: false };
  const ticks = { color: colour("muted"), padding: 8, font: { size: 11, family: colour("font") } };
  const [min, max] = look.range;
  const stepLabel = max - min < max / 20 ? whole : short;
  const valueLabel = (value: number): string => look.format(value).replace(/\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)/, "$1");
  return {
    animation: false,
    parsing: false,
    normalized: true,
    maintainAspectRatio: false,
    layout: { padding: { top: 6 } },
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: {
        type: "linear",
        min,
        max,
        grid: { ...grid, display: false },
        ticks: {
          ...ticks,
          maxTicksLimit: 8,
          maxRotation: 0,
          precision: 0,
          includeBounds: false,
          callback: (step) => stepLabel(Number(step)),
        },
      },
      y: {
        type: look.logarithmic ? "logarithmic" : "linear",
        beginAtZero: look.fromZero,
        grid,
        ticks: { ...ticks, maxTicksLimit: 6, stepSize: look.tickStep, callback: (value: number) => valueLabel(value) },
      } as never, // The library's types cannot take a scale whose kind is chosen at run time.
    },
    plugins: {
      tooltip: {
        filter: (item) => item.dataset.label !== undefined,
        boxPadding: 4,
        titleFont: { family: colour("font") },
        bodyFont: { family: colour("font") },
        callbacks: {
          title: (items) => `Step ${whole(items[0]?.parsed.x)}`,
          label: (item) => `${item.dataset.label}: ${look.format(item.parsed.y)}`,
        },
      },
    },
  };
}
