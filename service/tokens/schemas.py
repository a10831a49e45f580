"""Tools and response formats as OpenAI shows them to its models.

OpenAI does not publish this layout. It is inferred from reported usage, and errs long where nothing is known.
"""

from typing import Any

from service.tokens.fields import as_dict, as_list, as_text, compact

_MAX_DEPTH = 48
_MAX_EXPANSION = 1_000_000
"""Characters that references may add to a namespace. A few nested ones can otherwise expand without bound."""
_CONSTRAINTS = (
    *("examples", "format", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
)


def tools_section(functions: list[dict[str, Any]], *, inline: bool) -> str:
    """Functions as TypeScript types. With `inline`, an object whose fields have no comments takes one line."""
    writer = _TypeWriter(inline)
    types = "".join(map(writer.function, functions))
    return f"# Tools\n\n## functions\n\nnamespace functions {{\n\n{types}}} // namespace functions"


def format_section(json_schema: dict[str, Any]) -> str:
    name, description = as_text(json_schema.get("name")), _comment(json_schema.get("description"))
    return f"# Response Formats\n\n## {name}\n\n{description}{compact(_shown(json_schema.get('schema'), 0))}"


def _shown(schema: Any, depth: int) -> Any:
    """A schema without the keywords that only steer decoding."""
    if depth > _MAX_DEPTH:
        return schema
    if isinstance(schema, list):
        return [_shown(item, depth + 1) for item in schema]
    if isinstance(schema, dict):
        return {
            key: _shown(value, depth + 1)
            for key, value in schema.items()
            if key not in ("required", "additionalProperties") or isinstance(value, dict)
        }
    return schema


def _comment(text: Any, indent: str = "") -> str:
    lines = map(str.strip, as_text(text).split("\n"))
    return "".join(f"{indent}// {line}\n" for line in lines if line)


def _notes(schema: dict[str, Any], indent: str) -> str:
    variants = map(as_dict, [schema, *as_list(schema.get("anyOf")), schema.get("items")])
    limits = [compact({key: variant[key]}) for variant in variants for key in _CONSTRAINTS if key in variant]
    return "".join(_comment(note, indent) for note in (schema.get("title"), schema.get("description"), *limits))


class _TypeWriter:
    def __init__(self, inline: bool) -> None:
        self._inline = inline
        self._room = _MAX_EXPANSION
        self._root: dict[str, Any] = {}
        self._open_references: list[str] = []

    def function(self, function: dict[str, Any]) -> str:
        self._root = as_dict(function.get("parameters"))
        takes_input = any(self._root.get(key) for key in ("properties", "$ref", "anyOf", "oneOf", "allOf"))
        argument = f"_: {self._type(self._root, 0, described=True)}" if takes_input else as_text(function.get("format"))
        return f"{_comment(function.get('description'))}type {as_text(function.get('name'))} = ({argument}) => any;\n\n"

    def _type(self, schema: Any, depth: int, *, described: bool = False) -> str:
        if not isinstance(schema, dict):
            return "any"
        if depth > _MAX_DEPTH:
            return compact(schema)
        if "$ref" in schema:
            return self._reference(as_text(schema["$ref"]), depth)
        if "const" in schema:
            return compact(schema["const"])
        if schema.get("enum"):
            return " | ".join(map(compact, as_list(schema["enum"])))
        options = [
            self._type(option, depth + 1) for key in ("anyOf", "oneOf", "allOf") for option in as_list(schema.get(key))
        ]
        kinds = dict.fromkeys(map(as_text, as_list(schema.get("type"))))
        if as_dict(schema.get("properties")):
            kinds.pop("object", None)
            heading = _comment(schema.get("title")) + ("" if described else _comment(schema.get("description")))
            options.append(heading + self._object(schema, depth))
        for kind in kinds:
            if kind == "array":
                items = as_list(schema.get("prefixItems")) + as_list(schema.get("items"))
                options.append((" | ".join(self._type(item, depth + 1) for item in items) or "any") + "[]")
            else:
                options.append("number" if kind == "integer" else kind)
        return " | ".join(options) or "any"

    def _object(self, schema: dict[str, Any], depth: int) -> str:
        required = set(map(as_text, as_list(schema.get("required"))))
        indent = "  " * bool(depth)
        fields, lines, commented = [], [], False
        for name, value in schema["properties"].items():
            field = as_dict(value)
            fields.append(f"{name}{'' if name in required else '?'}: {self._type(field, depth + 1, described=True)}")
            notes = _notes(field, indent)
            default = f" // default: {as_text(field['default']) or 'null'}" if "default" in field else ""
            written = fields[-1].replace(" | ", "\n  | ") if notes and "anyOf" in field else fields[-1]
            lines.append(f"{notes}{indent}{written},{default}\n")
            commented = commented or bool(notes or default) or "\n" in fields[-1]
        if self._inline and not commented:
            return f"{{ {', '.join(fields)} }}"
        return f"{{\n{''.join(lines)}}}"

    def _reference(self, pointer: str, depth: int) -> str:
        steps = pointer.split("/")
        if pointer in self._open_references or self._room < 0:
            return steps[-1]
        target: Any = self._root
        for step in steps[1:]:
            target = as_dict(target).get(step.replace("~1", "/").replace("~0", "~"))
        self._room -= len(compact(target))
        self._open_references.append(pointer)
        written = self._type(target, depth + 1)
        self._open_references.pop()
        return written
