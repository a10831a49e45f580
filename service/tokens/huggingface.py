"""Counts with a Hugging Face tokenizer and the model's own chat template."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson

from service.conversation.errors import Misconfigured
from service.conversation.messages import Message
from service.tokens.counter import TokenCounter
from service.tokens.estimate import TOOL_INSTRUCTIONS
from service.tokens.fields import (
    CountCache,
    as_dict,
    as_list,
    as_text,
    extra_tokens,
    functions_of,
    names_and_arguments,
    side_text,
    spaced_json,
    split_content,
)
from service.tokens.media import OPEN_MODEL_IMAGES, media_tokens
from service.tokens.splitter import Splitter
from service.tokens.templates import ChatTemplate

_FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_SURROGATE = re.compile("[\ud800-\udfff]")

# Small conversations, rendered once to learn what the template puts around each kind of message.
_WORD = "sample"
_SYSTEM, _USER, _ASSISTANT = ({"role": role, "content": _WORD} for role in ("system", "user", "assistant"))
_RESULT = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": _WORD}
_USUAL_CALL_FRAME = 32


def _tool_loop(arguments: str) -> list[Message]:
    call = {"id": _RESULT["tool_call_id"], "function": {"name": _WORD, "arguments": arguments}}
    return [_USER, {"role": "assistant", "tool_calls": [call]}, _RESULT]


class _TokenizerSplitter(Splitter):
    piece_length = 16_384

    def __init__(self, tokenizer_json: str) -> None:
        from tokenizers import Tokenizer

        definition = {**orjson.loads(tokenizer_json), "truncation": None, "padding": None}
        loaded: Any = Tokenizer.from_str(orjson.dumps(definition).decode())
        # tokenizers 1 compiles before it encodes. transformers, in the `local` extra, still brings an older one.
        self._tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded
        added = as_list(definition.get("added_tokens"))
        markers = sorted((token["content"] for token in added if token["special"] or not token["normalized"]), key=len)
        self.markers = re.compile("|".join(re.escape(marker) for marker in markers[::-1] if marker.strip()) or "(?!)")

    def count_piece(self, piece: str) -> int:
        return len(self._encode(piece))

    def head(self, piece: str, tokens: int) -> str:
        decoded = self._tokenizer.decode(self._encode(piece).ids[:tokens], skip_special_tokens=False)
        return piece[: len(decoded.rstrip("\ufffd"))]

    def _encode(self, piece: str) -> Any:
        return self._tokenizer.encode(_SURROGATE.sub("\ufffd", piece), add_special_tokens=False)


class _OrdinaryText(Splitter):
    """Counts a special token as the characters it is made of, which is never less than a provider that parses it."""

    def __init__(self, splitter: _TokenizerSplitter) -> None:
        self._splitter = splitter
        self.piece_length = splitter.piece_length

    def count_piece(self, piece: str) -> int:
        return sum(map(self._splitter.count_piece, _cut(piece, self._splitter.markers, 1)))

    def head(self, piece: str, tokens: int) -> str:
        return self._splitter.head(piece, tokens)


class HuggingFaceCounter(TokenCounter):
    exact = True
    additive = False

    def __init__(self, name: str, tokenizer_json: str, template: ChatTemplate) -> None:
        self.name = name
        self._splitter = _TokenizerSplitter(tokenizer_json)
        self._ordinary = _OrdinaryText(self._splitter)
        self._template = template
        self._segments = CountCache(16_384)
        self._overheads = CountCache(256)

        word = self.text(_WORD)
        alone, exchange = self._rendered([_USER], {}), self._rendered([_USER, _ASSISTANT, _USER], {})
        if alone is None or exchange is None:
            raise ValueError("its chat template refuses a plain conversation")
        self._frame = -(-(exchange - alone - 2 * word) // 2)
        self._preamble = max(
            alone - word - self._frame, (self._rendered([_SYSTEM, _USER], {}) or 0) - 2 * (word + self._frame), 0
        )
        loop = self._rendered(_tool_loop("{}"), {})
        self._call_frame = _USUAL_CALL_FRAME if loop is None else max(0, loop - alone - 2 * (word + self._frame))
        argument = (self._rendered(_tool_loop('{"a":"b"}'), {}) or 0) - (loop or 0)
        self._argument_frame = max(0, argument - self.text('"a":"b"')) + 2
        # DeepSeek-V3's template writes calls but not the tools' definitions, which the provider then adds.
        self._leaves_out_tools = argument > 0 and self._rendered([_USER], {"functions": [{"name": _WORD}]}) == alone
        late = template.render([_SYSTEM, _USER, _ASSISTANT, _SYSTEM, _USER], {})
        self._shows_late_system = late is not None and late.count(_WORD) >= 5

    @classmethod
    def load(cls, source: str) -> "HuggingFaceCounter":
        """Read a tokenizer from a folder, or from the hub by repository name. Blocks while it downloads."""
        try:
            vocabulary, config_text, template_text = (_read(source, name) for name in _FILES)
            if not vocabulary:
                raise ValueError("it has no tokenizer.json")
            config = orjson.loads(config_text or "{}")
            template = template_text or _default_template(config.get("chat_template"))
            tokens = {
                key: as_text(as_dict(value).get("content", value))
                for key, value in config.items()
                if key.endswith("_token") and isinstance(value, str | dict)
            }
            digest = sha256(f"{template}{tokens}{vocabulary}".encode()).hexdigest()[:12]
            return cls(f"hf:{digest}", vocabulary, ChatTemplate(template, tokens))
        except Exception as error:  # The tokenizers library raises bare Exceptions.
            cause = str(error).partition("\n")[0]
            raise Misconfigured(
                f"The tokenizer {source!r} cannot be loaded: {cause}. Set the model's `tokenizer` to a Hugging Face "
                "repository that this machine can reach (HF_TOKEN opens gated ones, HF_ENDPOINT names a mirror) or to "
                "a folder with tokenizer.json and tokenizer_config.json, or remove it to count by estimate."
            ) from error

    def text(self, text: str) -> int:
        return self._ordinary.count(text)

    def clip(self, text: str, tokens: int) -> str:
        return self._ordinary.clip(text, tokens)

    def message(self, message: Message) -> int:
        text, _ = split_content(message.get("content"))
        # Leading whitespace can split the line break that the template puts before it.
        tokens = self._frame + self.text(text + side_text(message)) + text[:1].isspace() + self._unrendered(message)
        for name, arguments in names_and_arguments(message):
            tokens += self._call_frame + self.text(name) + self.text(arguments)
            tokens += self._argument_frame * arguments.count('":')
        return tokens + self.text(as_text(message.get("function_call")))

    def overhead(self, params: Mapping[str, Any]) -> int:
        return self._overheads.for_params(params, self._overhead)

    def prompt(self, messages: Sequence[Message], params: Mapping[str, Any]) -> int:
        # A formatter may move a late system message to the front, so it counts even where the template drops it.
        hidden = not self._shows_late_system and any(m.get("role") in ("system", "developer") for m in messages[1:])
        rendered = None if hidden else self._rendered(messages, params)
        if rendered is None:
            return super().prompt(messages, params)
        left_out = self.overhead(params) - self._preamble if self._leaves_out_tools else 0
        return rendered + left_out + sum(map(self._unrendered, messages))

    def _unrendered(self, message: Message) -> int:
        """Tokens that the template does not show."""
        return _media(message) + extra_tokens(message, self.text)

    def _overhead(self, params: Mapping[str, Any]) -> int:
        if not (functions := functions_of(params)):
            return self._preamble
        equipped = self._rendered([_USER], params)
        if equipped is None or self._leaves_out_tools:
            return self._preamble + TOOL_INSTRUCTIONS + self.text(spaced_json(functions))
        return max(self._preamble, equipped - self._frame - self.text(_WORD))

    def _rendered(self, messages: Sequence[Message], params: Mapping[str, Any]) -> int | None:
        prompt = self._template.render(messages, params)
        if prompt is None:
            return None
        # No token spans a special one, so each earlier turn is tokenised once and then only looked up.
        segments = _cut(prompt, self._splitter.markers, 0)
        return sum(self._segments.get(segment, partial(self._splitter.count, segment)) for segment in segments)


def _media(message: Message) -> int:
    content = message.get("content")
    if not isinstance(content, list):
        return 0
    return sum(media_tokens(part, OPEN_MODEL_IMAGES) for part in split_content(content)[1])


def _cut(text: str, markers: re.Pattern[str], into: int) -> Iterator[str]:
    """Parts of a text, cut `into` characters after the start of each marker."""
    start = 0
    for marker in markers.finditer(text):
        end = marker.start() + into
        yield text[start:end]
        start = end
    yield text[start:]


def _read(source: str, name: str) -> str:
    """One of a tokenizer's files, or "" where it has no such file."""
    if (folder := Path(source).expanduser()).is_dir():
        return (folder / name).read_text("utf-8") if (folder / name).exists() else ""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(source, name)).read_text("utf-8")
    except EntryNotFoundError:
        if name == "tokenizer.json":
            raise
        return ""


def _default_template(setting: Any) -> str:
    if isinstance(setting, list):
        setting = {entry["name"]: entry["template"] for entry in setting}.get("default")
    if not isinstance(setting, str):
        raise ValueError("it has no chat template")
    return setting
