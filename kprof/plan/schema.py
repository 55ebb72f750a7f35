"""The config's JSON Schema, for editors. It comes from the models that check a config, and is laxer."""

import json
from typing import Any, get_args

from kprof.hardware.gpus import TARGETS
from kprof.kernels.registry import KERNELS
from kprof.kinds.ffn.settings import DEFAULT_TYPES, WeightType
from kprof.plan.backends import FRAMEWORKS
from kprof.plan.config import KINDS
from kprof.plan.machines import Machine
from kprof.plan.settings import DEVICES, Settings

Schema = dict[str, Any]

# Offered, and not required: these keys take other values too.
_SUGGESTIONS = {
    "backend": FRAMEWORKS,
    "device": list(DEVICES),
    "kernel": [*KERNELS, "all"],
    "target": list(TARGETS),
}
_COUNT = {"type": "string", "pattern": r"^\d+([kK]|(\.\d*)?[eE][+-]?\d+)$"}


def schema_text() -> str:
    definitions: Schema = {}
    for name, settings in KINDS.items():
        definitions[name] = _kind(name, settings, definitions)
    experiment = {
        "type": "object",
        "required": ["name", "kind"],
        "properties": {"name": {"type": ["string", "integer"]}, "kind": {"enum": list(KINDS)}},
        "allOf": [
            {
                "if": {"required": ["kind"], "properties": {"kind": {"const": name}}},
                "then": {"$ref": f"#/definitions/{name}"},
            }
            for name in KINDS
        ],
    }
    machine = _as_typed(Machine.model_json_schema()) | {"type": ["object", "null"]}
    whole = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "kprof config",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "experiments": {"type": "array", "items": experiment},
            "machines": {"type": "object", "additionalProperties": machine},
            "baseline": {"type": "string", "description": "A copy of an earlier run's reports folder."},
        },
        "definitions": definitions,
    }
    return json.dumps(whole, separators=(",", ":")) + "\n"


def _kind(name: str, settings: type[Settings], definitions: Schema) -> Schema:
    schema = settings.model_json_schema(ref_template="#/definitions/{model}")
    definitions |= {model: _as_typed(part) for model, part in schema.pop("$defs", {}).items()}
    schema = dict(_as_typed(schema))
    keys = schema["properties"]
    for key in keys.keys() & _SUGGESTIONS.keys():
        keys[key] = {"anyOf": [{"enum": _SUGGESTIONS[key]}, keys[key]]}
    if "dtype" in keys:
        keys["dtype"] = {"anyOf": [keys["dtype"], {"type": "string"}]}  # FP16 and the like.
    if "weight_types" in keys:  # One for all matrices too, and in lower case.
        one = {"anyOf": [{"enum": list(get_args(WeightType))}, {"type": "string", "pattern": "[a-z]"}]}
        each = {"type": ["object", "null"], "properties": dict.fromkeys(DEFAULT_TYPES, one)}
        keys["weight_types"] = {"anyOf": [one, each | {"additionalProperties": False}]}
    for axis in settings.all_axes():
        keys[axis] = {"anyOf": [keys[axis], {"type": "array", "minItems": 1, "items": keys[axis]}]}
    return schema | {"properties": {"name": {}, "kind": {"const": name}, **keys}}


def _as_typed(node: Any) -> Any:
    """Admits what people type and the config accepts: `4k` for a count, and one value for a list."""
    if isinstance(node, list):
        return list(map(_as_typed, node))
    if not isinstance(node, dict):
        return node
    node = {key: _as_typed(value) for key, value in node.items() if key not in ("title", "gt", "ge")}
    if node.get("type") in ("integer", "number") and "enum" not in node:
        return {"anyOf": [node, _COUNT]}
    return {"anyOf": [node, node.get("items", {})]} if node.get("type") == "array" else node
