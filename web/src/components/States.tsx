// What stands in for content: there is none, it is on its way, or it could not be had.

import { Component, type ReactNode } from "react";
import { refresh } from "../api/live";
import type { Resource } from "../api/useResource";
import type { Tone } from "./Badge";
import { Icon, type IconName } from "./Icon";

export function Empty({
  icon,
  title,
  children,
}: {
  icon?: IconName;
  title: string;
  children?: ReactNode;
}): JSX.Element {
  return (
    <div className="empty">
      {icon && <Icon name={icon} />}
      <strong>{title}</strong>
      {children}
    </div>
  );
}

export function Notice({ tone, children }: { tone: Tone; children: ReactNode }): JSX.Element {
  return (
    <div className={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Icon name={tone === "good" ? "check" : "warning"} />
      <div>{children}</div>
    </div>
  );
}

export function Loading({ label = "Loading" }: { label?: string }): JSX.Element {
  return <output className="loading">{label}…</output>;
}

export function Loaded<T>({
  resource,
  children,
}: {
  resource: Resource<T>;
  children: (data: T) => ReactNode;
}): JSX.Element {
  const { data, error } = resource;
  // With the server away, what it last said is still the best there is, and the banner says so.
  if (error && (data === undefined || (error.status >= 400 && error.status < 502))) {
    return (
      <Empty icon="warning" title={error.status === 404 ? "Not found" : "This could not be loaded"}>
        <p role="alert">{error.message}</p>
        <div className="row">
          <button type="button" onClick={refresh}>
            Try again
          </button>
          <a className="button" href="#/jobs">
            All jobs
          </a>
        </div>
      </Empty>
    );
  }
  return <>{data === undefined ? <Loading /> : children(data)}</>;
}

/** Keeps a fault in one page from blanking the rest. */
export class Guard extends Component<{ children: ReactNode }, { fault?: string }> {
  state: { fault?: string } = {};

  static getDerivedStateFromError(error: unknown): { fault: string } {
    return { fault: String(error) };
  }

  render(): ReactNode {
    if (!this.state.fault) return this.props.children;
    return (
      <Empty icon="warning" title="This page has a fault">
        <p>Reload it, as the server may have been upgraded. If that does not help, report this: {this.state.fault}</p>
      </Empty>
    );
  }
}
