import { type ReactNode, useEffect, useId, useRef, useState } from "react";
import { asApiError } from "../api/client";
import { refresh } from "../api/live";
import { Icon, type IconName } from "./Icon";
import { Notice } from "./States";

type Props = {
  label: string;
  icon?: IconName;
  title: string;
  confirm: string;
  danger?: boolean;
  run: () => Promise<unknown>;
  children: ReactNode;
};

function Modal({ title, confirm, danger, run, children, onClose }: Props & { onClose: () => void }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  const [busy, setBusy] = useState(false);
  const [refusal, setRefusal] = useState("");
  useEffect(() => dialog.current?.showModal(), []);

  async function go(): Promise<void> {
    if (busy) return;
    setBusy(true);
    try {
      await run();
      dialog.current?.close();
    } catch (error) {
      setRefusal(asApiError(error).message);
    }
    setBusy(false);
    refresh();
  }

  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <div className="stack">
        <h2 id={heading}>{title}</h2>
        {children}
        {refusal && <Notice tone="bad">{refusal}</Notice>}
        <div className="row end">
          <button type="button" onClick={() => dialog.current?.close()}>
            Go back
          </button>
          <button type="button" className={danger ? "danger" : "primary"} aria-busy={busy} onClick={go}>
            {confirm}
          </button>
        </div>
      </div>
    </dialog>
  );
}

/** A button that asks first. A refusal is shown in the dialog, so that nothing typed there is lost. */
export function Confirm(props: Props): JSX.Element {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button type="button" onClick={() => setOpen(true)}>
        {props.icon && <Icon name={props.icon} />}
        {props.label}
      </button>
      {open && <Modal {...props} onClose={() => setOpen(false)} />}
    </>
  );
}
