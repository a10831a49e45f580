"""A model's chat template, run in a sandbox on messages in the shape that inference servers give it."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import orjson

from service.conversation.messages import UNSENT_FIELDS, Message
from service.tokens.fields import as_dict, as_list, as_text, functions_of, names_and_arguments, split_content

_TRAINING_MARK = re.compile(r"\{%-?\s*(end)?generation\s*-?%\}")


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = _to_json
        names = {**special_tokens, "raise_exception": _refuse, "strftime_now": _now, "add_generation_prompt": True}
        self._template = sandbox.from_string(_TRAINING_MARK.sub("", source), globals=names)

    def render(self, messages: Sequence[Message], params: Mapping[str, Any]) -> str | None:
        """The prompt as the model reads it, or None where the template refuses these messages."""
        options = dict(as_dict(params.get("chat_template_kwargs")))
        if functions := functions_of(params):
            options["tools"] = [{"type": "function", "function": function} for function in functions]
        has_calls = any(message.get("tool_calls") for message in messages)
        # Most templates want a call's arguments parsed; DeepSeek's want the string.
        for parse in (True, False) if has_calls else (True,):
            try:
                return self._template.render(options, messages=[_shaped(message, parse) for message in messages])
            except Exception:  # A template is another party's program, and can fail in any way.
                continue
        return None


def _shaped(message: Message, parse_arguments: bool) -> Message:
    role = message.get("role")
    shaped = {**message, "role": "system" if role == "developer" else role}
    for field in UNSENT_FIELDS:
        shaped.pop(field, None)
    shaped["content"] = split_content(message.get("content"))[0]
    if calls := as_list(shaped.pop("tool_calls", None)):
        shaped["tool_calls"] = [
            {
                "id": as_text(as_dict(call).get("id")),
                "type": "function",
                "function": {"name": name, "arguments": _parsed(arguments) if parse_arguments else arguments},
            }
            for call, (name, arguments) in zip(calls, names_and_arguments(message), strict=True)
        ]
    return shaped


def _parsed(arguments: str) -> Any:
    try:
        return orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return arguments


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes for HTML, which inference servers do not."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)
