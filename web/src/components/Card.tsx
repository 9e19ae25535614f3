import type { ReactNode } from "react";

type Props = { title: string; aside?: ReactNode; flush?: boolean; children: ReactNode };

/** `flush` lets a table reach its edges. */
export function Card({ title, aside, flush, children }: Props): JSX.Element {
  return (
    <section className="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {flush ? children : <div className="card-body">{children}</div>}
    </section>
  );
}

export function PageHeader({ title, children }: { title: ReactNode; children?: ReactNode }): JSX.Element {
  return (
    <header className="page-header">
      <h1>{title}</h1>
      <div className="row">{children}</div>
    </header>
  );
}

export function Stat({ label, value, note }: { label: string; value: ReactNode; note?: ReactNode }): JSX.Element {
  return (
    <div className="stat">
      <dt>{label}</dt>
      <dd>{value}</dd>
      {note && <dd className="muted">{note}</dd>}
    </div>
  );
}

/** Names and values; those with no value are left out. */
export function Facts({ facts }: { facts: Record<string, ReactNode> }): JSX.Element {
  return (
    <dl className="facts">
      {Object.entries(facts)
        .filter(([, value]) => value != null && value !== "" && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
