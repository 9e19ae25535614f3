#!/usr/bin/env python3
"""Prints the API's schemas as TypeScript, so that the compiler holds the dashboard to proto/openapi.yaml.

web/generate_types.py > web/src/api/schema.ts
"""

import json
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

Schema = dict[str, Any]
PLAIN = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def object_type(schema: Schema, indent: str) -> str:
    if "properties" not in schema:
        return f"Record<string, {type_of(schema.get('additionalProperties', {}), indent)}>"
    lines = [
        f"{indent}  {name}{'' if name in schema.get('required', []) else '?'}: {type_of(field, indent + '  ')};\n"
        for name, field in schema["properties"].items()
    ]
    return "{\n" + "".join(lines) + indent + "}"


def named_type(name: str, schema: Schema, indent: str) -> str:
    if name == "array":
        return f"Array<{type_of(schema.get('items', {}), indent)}>"
    return object_type(schema, indent) if name == "object" else PLAIN[name]


def type_of(schema: Schema, indent: str = "") -> str:
    if "$ref" in schema:
        base: str = schema["$ref"].rpartition("/")[2]
        return f"{base} & {object_type(schema, indent)}" if "properties" in schema else base
    if "anyOf" in schema:
        return " | ".join(type_of(option, indent) for option in schema["anyOf"])
    if "enum" in schema or "const" in schema:
        return " | ".join(json.dumps(value) for value in schema.get("enum", [schema.get("const")]))
    names = schema.get("type", [])
    return (
        " | ".join(named_type(name, schema, indent) for name in ([names] if isinstance(names, str) else names))
        or "unknown"
    )


def main() -> None:
    document = yaml.safe_load((Path(__file__).resolve().parent.parent / "proto/openapi.yaml").read_text())
    print("// Generated from proto/openapi.yaml by web/generate_types.py.")
    for name, schema in document["components"]["schemas"].items():
        if name != "JobSpec":  # The form reads that one from the server.
            print(f"\nexport type {name} = {type_of(schema)};")


if __name__ == "__main__":
    main()
