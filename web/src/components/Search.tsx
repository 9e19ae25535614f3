import { useEffect, useRef, useState } from "react";
import { Icon } from "./Icon";

type Props = { label: string; value: string; onSettle: (text: string) => void };

/** Tells of its text once the typing pauses. */
export function Search({ label, value, onSettle }: Props): JSX.Element {
  const [text, setText] = useState(value);
  const timer = useRef(0);
  useEffect(() => setText(value), [value]);
  useEffect(() => () => clearTimeout(timer.current), []);

  function type(typed: string): void {
    setText(typed);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => onSettle(typed), 200);
  }

  return (
    <label className="search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={text}
        onChange={(event) => type(event.target.value)}
      />
    </label>
  );
}
