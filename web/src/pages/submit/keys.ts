// The keys of a job spec, from the schema that the server publishes: a new key needs no change here.

export type Schema = {
  type?: string | string[];
  properties?: Record<string, Schema>;
  anyOf?: Schema[];
  enum?: string[];
  const?: unknown;
  default?: unknown;
  description?: string;
};

export type Key = {
  path: string;
  section: string;
  name: string;
  help: string;
  fallback: unknown;
  choices?: string[];
  /** `text` is taken as typed, `texts` as a list with commas, and `value` as YAML. */
  kind: "text" | "texts" | "value";
};

function keyOf(section: string, name: string, schema: Schema): Key {
  const main = schema.anyOf?.[0] ?? schema;
  const flag = main.type === "boolean" ? [...(schema.anyOf ? ["auto"] : []), "true", "false"] : undefined;
  return {
    path: section ? `${section}.${name}` : name,
    section,
    name,
    help: (schema.description ?? "").replaceAll("`", ""),
    fallback: schema.default,
    choices: main.enum ?? flag,
    kind: Array.isArray(main.type) ? "texts" : main.type === "string" ? "text" : "value",
  };
}

/** Without those that can have only one value, and the list of `adapters`, which is written as YAML. */
export function keysOf(spec: Schema, section = ""): Key[] {
  return Object.entries(spec.properties ?? {}).flatMap(([name, schema]) => {
    if (schema.properties) return keysOf(schema, name);
    return name === "adapters" || "const" in schema || schema.enum?.length === 1 ? [] : [keyOf(section, name, schema)];
  });
}
