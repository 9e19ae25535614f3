import { useEffect, useMemo } from "react";
import { parseDocument } from "yaml";
import { asApiError, get, jobPath, type Problem, post } from "../../api/client";
import type { Job } from "../../api/schema";
import { once, useResource } from "../../api/useResource";
import { Action } from "../../components/Action";
import { Badge } from "../../components/Badge";
import { Card, PageHeader } from "../../components/Card";
import { CopyButton } from "../../components/Copy";
import { Empty, Loaded, Loading, Notice } from "../../components/States";
import { toast } from "../../components/Toasts";
import { useDrop } from "../../components/useDrop";
import { sentence } from "../../lib/format";
import { go, jobLink, replace, useRoute, useTitle } from "../../lib/route";
import { keptStore, useStore } from "../../lib/store";
import { curlOf, draftOf, firstDraft, syntaxError, write } from "./draft";
import { type Key, keysOf, type Schema } from "./keys";
import { Report } from "./Report";
import { adapterCount } from "./relevance";
import { SpecForm } from "./SpecForm";
import { type Check, problemsOf, usePreflight } from "./usePreflight";

// As JSON, so that an emptied draft differs from none.
const kept = keptStore("hone.draft");
const draftIn = (stored: string): string => (stored ? JSON.parse(stored) : firstDraft);
const setDraft = (text: string): void => kept.set(JSON.stringify(text));

function useClone(keys: Key[]): void {
  const id = useRoute().query.get("clone");
  useEffect(() => {
    if (!id) return;
    get<Job>(jobPath(id))
      .then((job) => setDraft(draftOf(job.spec, keys)))
      .catch((error) => toast(asApiError(error).message, true))
      .then(() => location.hash.startsWith("#/submit") && replace("#/submit"));
  }, [id, keys]);
}

function Yaml({ draft, fault }: { draft: string; fault?: string }): JSX.Element {
  const drop = useDrop(([file]) =>
    file && file.size <= 1 << 20
      ? file.text().then(setDraft)
      : toast("That is too large for a spec. Drop data on the form.", true),
  );
  const reset = (
    <button type="button" className="plain" onClick={() => kept.set("")}>
      Start over
    </button>
  );
  return (
    <Card title="YAML" aside={reset}>
      <div className="stack">
        <textarea
          {...drop}
          className="code"
          aria-label="Spec as YAML"
          aria-invalid={fault !== undefined}
          spellCheck={false}
          rows={Math.min(Math.max(draft.split("\n").length, 6), 24)}
          value={draft}
          onChange={(event) => setDraft(event.target.value)}
        />
        {fault && <Notice tone="bad">{fault} The form follows again once this is mended.</Notice>}
      </div>
    </Card>
  );
}

type OutcomeProps = { check: Check; problems: Problem[]; isReady: boolean; isCurrent: boolean; onRetry: () => void };

function Outcome({ check, problems, isReady, isCurrent, onRetry }: OutcomeProps): JSX.Element {
  if (check.error && (isReady || isCurrent)) {
    return (
      <div className="stack">
        {problems.map(({ key, message }) => (
          <Notice key={key + message} tone="bad">
            {key && <code>{key}</code>} {sentence(message)}
          </Notice>
        ))}
        <div>
          <button type="button" onClick={onRetry}>
            Check again
          </button>
        </div>
      </div>
    );
  }
  if (!isReady)
    return <Empty title="Give a model and training data">hone then reads every row, and forecasts the memory.</Empty>;
  return check.report ? <Report report={check.report} /> : <Loading label="Reading the model and the rows" />;
}

function Editor({ schema }: { schema: Schema }): JSX.Element {
  const keys = useMemo(() => keysOf(schema), [schema]);
  const draft = draftIn(useStore(kept));
  const document = useMemo(() => parseDocument(draft), [draft]);
  const fault = syntaxError(document);
  const isReady =
    !fault && Boolean(document.get("model") && (document.getIn(["data", "train"]) || adapterCount(document)));
  const [check, setCheck] = usePreflight(isReady ? draft : undefined);
  const isCurrent = check.draft === draft;
  const problems = problemsOf(check.error, keys);
  useClone(keys);

  async function submit(): Promise<void> {
    try {
      go(jobLink((await post<Job>("v1/jobs", draft)).id));
    } catch (error) {
      setCheck({ draft, error: asApiError(error) });
      throw error;
    }
  }

  const verdict = !isCurrent
    ? ["running", "checking"]
    : check.error
      ? ["failed", "refused"]
      : check.report?.shortage
        ? ["warning", "does not fit"]
        : ["succeeded", "passed"];
  return (
    <>
      <PageHeader title="Submit a job">
        <CopyButton text={curlOf(draft)} label="Copy as curl" />
        <Action icon="play" look="primary" run={submit}>
          Submit job
        </Action>
      </PageHeader>
      <div className="columns">
        <SpecForm
          keys={keys}
          document={document}
          problems={isReady || isCurrent ? problems : []}
          disabled={fault !== undefined}
          onChange={(key, text) => setDraft(write(draftIn(kept.get()), key, text))}
        />
        <div className="stack">
          <Yaml draft={draft} fault={fault} />
          <Card title="Preflight" aside={isReady && <Badge status={verdict[0] ?? ""} label={verdict[1]} />}>
            <Outcome
              check={check}
              problems={problems}
              isReady={isReady}
              isCurrent={isCurrent}
              onRetry={() => setCheck({})}
            />
          </Card>
        </div>
      </div>
    </>
  );
}

export function SubmitPage(): JSX.Element {
  const api = useResource<{ components: { schemas: { JobSpec: Schema } } }>("openapi.json", once);
  useTitle("Submit");
  return <Loaded resource={api}>{({ components }) => <Editor schema={components.schemas.JobSpec} />}</Loaded>;
}
