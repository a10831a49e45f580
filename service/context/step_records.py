"""The record that stands in a prompt for folded tool steps. It needs no model, and is the same for the same steps.

Each call gets a line that says how it ended, while there is room. Beside the lines stand the identifiers that a
later call is most likely to need.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import orjson

from service.context.clipping import fit_to_cap
from service.context.excerpts import Spans
from service.context.frames import frame
from service.context.landmarks import landmarks_of
from service.context.ranges import Ranges, ranges_of
from service.context.text_cache import TextCache
from service.context.window import index_from
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage, calls_of, text_of
from service.tokens.counter import TokenCounter

_QUOTE_CHARS = (160, 80, 40)
"""How much a line may quote of a call's arguments and of its result. The widest that fits every line is used."""
_LINE_SHARE = 0.6
_IDENTIFIER_CHARS = 1000
"""Identifiers have the first 1,000 characters of a record. Lines keep 60% of the rest, however many there are."""
_USED_WEIGHT = 3
"""An identifier that the model itself wrote is worth this many that a result merely led with."""
_HALF_WEIGHT_RANK = 16
"""An identifier this far down a result's list is worth half of its first, so that one listing does not take all."""
_MESSAGE_BYTES = 4000
"""What the cache counts for the two messages that an entry keeps alive."""


@dataclass(frozen=True, slots=True)
class StepRecord:
    body: Message
    tokens: int
    cap: int
    folded: Ranges
    """The messages that it was made from."""
    omitted_from: int | None
    """The first of the still older steps that it only marks as missing, if there are any."""


@dataclass(slots=True)
class _Entry:
    """One line of a record: a call with its result, or a message that is neither."""

    seq: int
    label: str
    said: str
    """A call's arguments, or a message's text."""
    preamble: str = ""
    """What the model wrote beside the call."""
    is_call: bool = False
    result: StoredMessage | None = None
    lines: dict[int, str] = field(default_factory=dict)


_RECORDS: TextCache[tuple[StepRecord, object]] = TextCache(16, lambda held: 8 * held[0].tokens + _MESSAGE_BYTES)


def record_steps(
    steps: Sequence[StoredMessage], omitted_from: int | None, cap: int, counter: TokenCounter
) -> StepRecord | None:
    """The record of `steps` within `cap` tokens, or None if not even its mark fits."""

    def make() -> tuple[StepRecord, object]:
        writer = _RecordWriter(steps, omitted_from)
        fitted = fit_to_cap(writer.message, writer.longest, cap, counter)
        return StepRecord(fitted.body, fitted.tokens, cap, ranges_of(each.seq for each in steps), omitted_from), ends

    # A process holds a session's messages from turn to turn, so two objects identify the run without hashing all of it.
    # The entry keeps them alive, or their ids could be used again.
    ends = (steps[0], steps[-1])
    record, _ = _RECORDS.get((id(ends[0]), id(ends[1]), len(steps), omitted_from, cap, counter.name), make)
    return record if record.tokens <= cap else None


def with_record(messages: list[StoredMessage], record: StepRecord | None) -> Sequence[StoredMessage | StepRecord]:
    """The messages, with the record where its last step stood."""
    if record is None:
        return messages
    index = index_from(messages, record.folded[-1][1] + 1)
    return [*messages[:index], record, *messages[index:]]


class _RecordWriter:
    def __init__(self, steps: Sequence[StoredMessage], omitted_from: int | None) -> None:
        self._first, self._last = omitted_from or steps[0].seq, steps[-1].seq
        self._entries = list(_entries(steps))
        self._order = sorted(range(len(self._entries)), key=lambda at: (not _failed(self._entries[at]), -at))
        """The steps that failed, then the others, each from the newest: an agent must not repeat a failure."""
        self._identifiers = _ranked_identifiers(self._entries)
        self._identifier_chars = sum(len(name) + 1 for name, _ in self._identifiers)
        self.longest = self._identifier_chars + sum(len(_line(each, _QUOTE_CHARS[0])) + 1 for each in self._entries)

    def message(self, chars: int) -> tuple[Message, Spans]:
        lines = self._lines(max(int((chars - _IDENTIFIER_CHARS) * _LINE_SHARE), chars - self._identifier_chars))
        quoted = "\n".join(lines.values())
        room = chars - len(quoted)
        names: defaultdict[int | None, list[str]] = defaultdict(list)
        for name, index in self._identifiers:
            if len(name) < room and name not in quoted:
                names[index if index in lines else None].append(name)
                room -= len(name) + 1
        listed = {index: f" | {' '.join(each)}" for index, each in names.items()}
        text = [lines[index] + listed.get(index, "") for index in sorted(lines)]
        unlisted = [each.seq for index, each in enumerate(self._entries) if index not in lines]
        first_shown = self._entries[min(lines)].seq if lines else self._last + 1
        if unlisted or first_shown > self._first:
            last = max([first_shown - 1, *unlisted])
            state = "not shown" if last < first_shown else "shown in part"
            text.insert(0, f"[{self._first}-{last}] {state}{listed.get(None, '')}")
        content = frame("folded_steps", "\n".join(text), messages=f"{self._first}-{self._last}")
        return {"role": "user", "content": content}, ()

    def _lines(self, chars: int) -> dict[int, str]:
        """By index of entry: all of them at the widest quote that fits, or else the first of `_order`."""
        lines: dict[int, str] = {}
        for width in _QUOTE_CHARS:
            lines, room = {}, chars
            for index in self._order:
                line = _line(self._entries[index], width)
                if (room := room - len(line) - 1) < -1:
                    break
                lines[index] = line
            else:
                break
        return lines


def _entries(steps: Sequence[StoredMessage]) -> Iterator[_Entry]:
    awaited: dict[str | None, _Entry] = {}
    for message in steps:
        body = message.body
        if message.role in RESULT_ROLES:
            if entry := awaited.pop(body.get("tool_call_id"), None):
                entry.result = message
        elif calls := calls_of(body):
            awaited = {}
            for call in calls:
                entry = awaited[call.id] = _Entry(message.seq, call.name, call.arguments, text_of(body), is_call=True)
                yield entry
        else:
            yield _Entry(message.seq, message.role, text_of(body))


def _ranked_identifiers(entries: Sequence[_Entry]) -> list[tuple[str, int]]:
    """Each with the last entry that it stood in. Those that are used, repeated and recent come first."""
    worth: defaultdict[str, float] = defaultdict(float)
    last_seen: dict[str, int] = {}
    for index, entry in enumerate(entries):
        recency = 1 + index / len(entries)
        returned = text_of(entry.result.body) if entry.result else ""
        for text, weight in ((entry.said, _USED_WEIGHT), (entry.preamble, _USED_WEIGHT), (returned, 1)):
            for rank, name in enumerate(landmarks_of(text).identifiers if text else ()):
                worth[name] += weight * recency / (1 + rank / _HALF_WEIGHT_RANK)
                last_seen[name] = index
    return [(name, last_seen[name]) for name in sorted(worth, key=lambda name: -worth[name])]


def _line(entry: _Entry, width: int) -> str:
    if width not in entry.lines:
        opening = f"[{entry.seq}] {_quote(entry.label, _QUOTE_CHARS[1])}"
        said = _quote(_plain_arguments(entry.said) if entry.is_call else entry.said, width)
        line = f"{opening}({said}) → {_outcome(entry.result, width)}" if entry.is_call else f"{opening}: {said}"
        entry.lines[width] = line
    return entry.lines[width]


def _outcome(result: StoredMessage | None, width: int) -> str:
    """The exit status and the last error line, or else the outliers, or else the start of the result."""
    if result is None:
        return "no result"
    text = text_of(result.body)
    found = landmarks_of(text)
    facts = [] if found.exit_status is None else [f"exit {found.exit_status}"]
    if found.errors:
        facts.append(_quote(text[slice(*found.errors[-1])], _QUOTE_CHARS[0]))
    elif found.outliers:
        facts.append(f"unlike the rest: {_quote(' '.join(text[slice(*span)] for span in found.outliers), 2 * width)}")
    elif width == _QUOTE_CHARS[0] or (not facts and len(text) <= 2 * width):
        facts.append(_quote(text, width))
    return f"[{result.seq}] {', '.join(facts) or f'{len(text)} characters'}"


def _failed(entry: _Entry) -> bool:
    if entry.result is None:
        return False
    found = landmarks_of(text_of(entry.result.body))
    return bool(found.errors if found.exit_status is None else found.exit_status)


def _plain_arguments(arguments: str) -> str:
    """JSON arguments without their quotes and escapes, and without the name of an only argument."""
    try:
        parsed = orjson.loads(arguments)
    except ValueError:
        return arguments
    if not isinstance(parsed, dict) or not all(isinstance(value, str) for value in parsed.values()):
        return arguments.replace("\\n", " ").replace('"', "").removeprefix("{").removesuffix("}")
    return ", ".join(parsed.values() if len(parsed) == 1 else (f"{key}: {value}" for key, value in parsed.items()))


def _quote(text: str, chars: int) -> str:
    """The start of `text` on one line, so that it cannot pass for another line of the record."""
    start = " ".join(text[: 4 * chars].split())
    return start if len(start) <= chars and len(text) <= 4 * chars else f"{start[:chars]}…"
