"""A JSON Schema within the subset that Anthropic's structured outputs and strict tools enforce."""

from typing import Any

import orjson

_KEPT = frozenset({"type", "enum", "const", "required", "description", "title", "$ref"})
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")


def strict_schema(schema: Any) -> Any:
    """Objects are closed, as it requires. A constraint that it refuses moves to the description, as advice."""
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    advice: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[key] = {name: strict_schema(each) for name, each in value.items()}
        elif key in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            kept["anyOf" if key == "oneOf" else key] = [strict_schema(each) for each in value]
        elif key == "items":
            kept[key] = strict_schema(value)
        elif key in _KEPT or (key == "format" and value in _FORMATS) or (key == "minItems" and value in (0, 1)):
            kept[key] = value
        elif key not in ("additionalProperties", "$schema"):
            advice[key] = value
    if "properties" in kept or "object" in (kind if isinstance(kind := kept.get("type"), list) else [kind]):
        kept["additionalProperties"] = False
    if advice:
        kept["description"] = f"{kept.get('description', '')} {orjson.dumps(advice).decode()}".strip()
    return kept
