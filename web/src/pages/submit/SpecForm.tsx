import { useState } from "react";
import type { Document } from "yaml";
import type { Problem } from "../../api/client";
import { Card } from "../../components/Card";
import { Notice } from "../../components/States";
import { capitalised, counted } from "../../lib/format";
import { read } from "./draft";
import { Field } from "./Field";
import { droppable, FileField } from "./FileField";
import type { Key } from "./keys";
import { adapterCount, applies } from "./relevance";

// The rest wait behind a button, unless they are set or at fault.
const usual = new Set([
  "name",
  "tags",
  "model",
  "task",
  "data.train",
  "data.eval_fraction",
  "data.max_length",
  "adapter.type",
  "adapter.experts",
  "adapter.rank",
  "dpo.beta",
  "generation.samples",
  "adapter.alpha",
  "train.epochs",
  "train.batch_size",
  "train.learning_rate",
  "train.schedule",
  "resources.accelerator",
  "resources.devices",
]);
const titles: Record<string, string> = {
  "": "Job",
  train: "Training",
  checkpoint: "Checkpoints",
  xlora: "X-LoRA",
  dpo: "DPO",
};

type Props = { keys: Key[]; document: Document; problems: Problem[]; onChange: (key: Key, text: string) => void };

function Section({
  section,
  keys: all,
  document,
  problems,
  onChange,
}: Props & { section: string }): JSX.Element | null {
  const [expanded, setExpanded] = useState(false);
  // So that a field does not vanish from under the cursor when it is emptied.
  const [touched, setTouched] = useState<string[]>([]);
  const problemOf = (key: Key): string | undefined => problems.find((problem) => problem.key === key.path)?.message;
  const keys = all.filter((key) => applies(key, document) || read(document, key) || problemOf(key));
  if (keys.length === 0) return null;
  const standing = keys.filter(
    (key) => usual.has(key.path) || touched.includes(key.path) || read(document, key) || problemOf(key),
  );
  const shown = expanded ? keys : standing;
  const toggle = standing.length < keys.length && (
    <button type="button" className="plain" aria-expanded={expanded} onClick={() => setExpanded(!expanded)}>
      {expanded
        ? "Fewer settings"
        : counted(keys.length - standing.length, standing.length > 0 ? "more setting" : "setting")}
    </button>
  );

  function fieldOf(key: Key): JSX.Element {
    const Kind = key.path in droppable ? FileField : Field;
    const change = (text: string): void => {
      if (!touched.includes(key.path)) setTouched([...touched, key.path]);
      onChange(key, text);
    };
    return <Kind key={key.path} of={key} value={read(document, key)} problem={problemOf(key)} onChange={change} />;
  }

  return (
    <Card title={titles[section] ?? capitalised(section)} aside={toggle} flush>
      {shown.length > 0 && <div className="card-body fields">{shown.map(fieldOf)}</div>}
    </Card>
  );
}

export function SpecForm({ disabled, ...props }: Props & { disabled: boolean }): JSX.Element {
  const adapters = adapterCount(props.document);
  return (
    <fieldset className="stack" disabled={disabled} aria-label="Settings">
      {adapters > 0 && (
        <Notice tone="good">
          This job trains {counted(adapters, "adapter")}. Each takes the settings below, unless its entry in the YAML
          has its own.
        </Notice>
      )}
      {[...new Set(props.keys.map((key) => key.section))].map((section) => (
        <Section
          {...props}
          key={section}
          section={section}
          keys={props.keys.filter((key) => key.section === section)}
        />
      ))}
    </fieldset>
  );
}
