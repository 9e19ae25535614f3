import { type ReactNode, useState } from "react";
import { asApiError } from "../api/client";
import { refresh } from "../api/live";
import { Icon, type IconName } from "./Icon";
import { toast } from "./Toasts";

type Props = {
  run: () => Promise<unknown>;
  done?: string;
  icon?: IconName;
  look?: "primary" | "danger";
  children: ReactNode;
};

/** A button that asks something of the server, once at a time, and says how that went. */
export function Action({ run, done, icon, look, children }: Props): JSX.Element {
  const [busy, setBusy] = useState(false);

  async function press(): Promise<void> {
    if (busy) return;
    setBusy(true);
    try {
      await run();
      if (done) toast(done);
    } catch (error) {
      toast(asApiError(error).message, true);
    }
    setBusy(false);
    refresh();
  }

  // Not `disabled`, which would drop the keyboard's focus.
  return (
    <button type="button" className={look} aria-busy={busy} onClick={press}>
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}
