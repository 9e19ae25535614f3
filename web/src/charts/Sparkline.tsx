const width = 88;
const height = 26;

export function Sparkline({ values }: { values: number[] }): JSX.Element {
  const least = Math.min(...values);
  const spread = Math.max(...values) - least || 1;
  const points = values.map(
    (value, at) =>
      `${((at / (values.length - 1)) * width).toFixed(1)},${(height - 2 - ((value - least) / spread) * (height - 4)).toFixed(1)}`,
  );
  return (
    <svg className="sparkline" viewBox={`0 0 ${width} ${height}`} aria-hidden="true">
      {values.length > 1 && <polygon points={`0,${height} ${points.join(" ")} ${width},${height}`} />}
      {values.length > 1 && <polyline points={points.join(" ")} />}
    </svg>
  );
}
