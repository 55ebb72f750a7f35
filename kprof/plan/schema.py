"""The config's JSON Schema, for editors. It comes from the models that check a config, and is laxer."""

import json
from typing import Any

from kprof.kinds import KINDS
from kprof.plan.config import EXPERIMENT_KEYS, FILE_KEYS, takes_variants
from kprof.plan.machines import Machine
from kprof.plan.settings import Settings
from kprof.plan.variants import SHARED_KEYS, VARIANTS, VariantCheck

Schema = dict[str, Any]

SCHEMA_TITLE = "kprof config"
_COUNT = {"type": "string", "pattern": r"^\d+([kK]|(\.\d*)?[eE][+-]?\d+)$"}


def schema_text() -> str:
    definitions: Schema = {}
    for name, kind in KINDS.items():
        definitions[name] = _kind(name, kind.settings(), definitions)
    experiment = {
        "type": "object",
        "required": ["name", "kind"],
        "properties": _described(
            {"name": {"type": ["string", "integer"]}, "kind": {"enum": list(KINDS)}}, EXPERIMENT_KEYS
        ),
        "allOf": [
            {
                "if": {"required": ["kind"], "properties": {"kind": {"const": name}}},
                "then": {"$ref": f"#/definitions/{name}"},
            }
            for name in KINDS
        ],
    }
    machine = _as_typed(Machine.model_json_schema()) | {"type": ["object", "null"]}
    keys = {
        "experiments": {"type": "array", "items": experiment},
        "machines": {"type": "object", "additionalProperties": machine},
        "baseline": {"type": "string"},
    }
    whole = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": SCHEMA_TITLE,
        "type": "object",
        "additionalProperties": False,
        "properties": _described(keys, FILE_KEYS),
        "definitions": definitions,
    }
    return json.dumps(whole, separators=(",", ":")) + "\n"


def _kind(name: str, settings: type[Settings], definitions: Schema) -> Schema:
    schema = settings.model_json_schema(ref_template="#/definitions/{model}")
    definitions |= {model: _as_typed(part) for model, part in schema.pop("$defs", {}).items()}
    schema = dict(_as_typed(schema))
    keys = schema["properties"]
    descriptions = {key: keys[key].pop("description", "") for key in keys} | EXPERIMENT_KEYS
    for key, values in settings.suggestions().items():
        keys[key] = {"anyOf": [{"enum": values}, keys[key]]}
    if "dtype" in keys:
        keys["dtype"] = {"anyOf": [keys["dtype"], {"type": "string"}]}  # FP16 and the like.
    keys |= settings.key_schemas()
    if takes_variants(name):
        changes = {
            key: {"anyOf": [keys[key], {"type": ["null", "object"]}]}
            for key in keys
            if key not in SHARED_KEYS
        }
        variant = {"type": ["object", "null"], "additionalProperties": False, "properties": changes}
        keys[VARIANTS] = {"type": ["object", "null"], "additionalProperties": variant}
        keys |= _as_typed(VariantCheck.model_json_schema())["properties"]
    for axis in settings.all_axes():
        keys[axis] = {"anyOf": [keys[axis], {"type": "array", "minItems": 1, "items": keys[axis]}]}
    return schema | {"properties": {"name": {}, "kind": {"const": name}, **_described(keys, descriptions)}}


def _described(keys: Schema, descriptions: dict[str, str]) -> Schema:
    """Outside any `anyOf`, where an editor shows it whatever the value's form."""
    return keys | {key: keys[key] | {"description": descriptions[key]} for key in keys.keys() & descriptions}


def _as_typed(node: Any) -> Any:
    """Admits what people type and the config accepts: `4k` for a count, and one value for a list."""
    if isinstance(node, list):
        return list(map(_as_typed, node))
    if not isinstance(node, dict):
        return node
    node = {key: _as_typed(value) for key, value in node.items() if key not in ("title", "gt", "ge")}
    about = {"description": node.pop("description")} if "description" in node else {}
    if node.get("type") in ("integer", "number") and "enum" not in node:
        return {"anyOf": [node, _COUNT], **about}
    return ({"anyOf": [node, node.get("items", {})]} if node.get("type") == "array" else node) | about
