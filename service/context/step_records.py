"""The record that stands in a prompt for folded tool steps. It needs no model, and is the same for the same steps.

Each call gets a line that says how it ended, while there is room. Beside the lines stand the identifiers that a
later call is most likely to need.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import orjson

from service.context.clipping import fit_to_cap
from service.context.excerpts import Spans, missing_identifiers
from service.context.frames import frame
from service.context.landmarks import MAX_IDENTIFIERS, Landmarks, identifiers_in, landmarks_of
from service.context.ranges import Ranges, ranges_of
from service.context.text_cache import TextCache
from service.context.window import index_from
from service.conversation.frozen import frozen
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage, bytes_in_memory, calls_of, text_of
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
_RANK_DIVISORS = [1 + rank / _HALF_WEIGHT_RANK for rank in range(MAX_IDENTIFIERS)]


@frozen
class StepRecord:
    body: Message
    tokens: int
    cap: int
    folded: Ranges
    """The messages that it was made from."""
    omitted_from: int | None
    """The first of the still older steps that it only marks as missing, if there are any."""


@frozen
class _Entry:
    """What a record can say of one step."""

    seq: int
    lines: tuple[str, ...]
    """One for each of `_QUOTE_CHARS`."""
    failed: bool
    identifiers: tuple[tuple[int, tuple[str, ...]], ...]
    """Those of each of its texts, with that text's weight."""

    @property
    def nbytes(self) -> int:
        return 2 * sum(map(len, self.lines)) + 80 * sum([len(names) for _, names in self.identifiers])


@dataclass(slots=True, unsafe_hash=True)
class _Step:
    """A call with its result, or a message that is neither. It is hashed only once its result is filled in."""

    seq: int
    label: str
    said: str
    """A call's arguments, or a message's text."""
    preamble: str | None = None
    """What the model wrote beside the call; None if this is no call."""
    result_seq: int | None = None
    returned: str = ""


_ENTRIES: TextCache[_Entry] = TextCache(attrgetter("nbytes"))
_RECORDS: TextCache[StepRecord] = TextCache(lambda record: bytes_in_memory(record.body))
_RECORDS_BY_ENDS: TextCache[tuple[StepRecord, StoredMessage, StoredMessage]] = TextCache(
    lambda held: sum(bytes_in_memory(each.body) for each in held)
)


def record_steps(
    steps: Sequence[StoredMessage], omitted_from: int | None, cap: int, counter: TokenCounter
) -> StepRecord | None:
    """The record of `steps` within `cap` tokens, or None if not even its mark fits."""

    # A process holds a session's messages from turn to turn, so two objects identify the run without reading all of it.
    # The entry keeps them alive, or their ids could be used again.
    first, last = steps[0], steps[-1]
    key = (id(first), id(last), len(steps), omitted_from, cap, counter.name)
    record = _RECORDS_BY_ENDS.get(key, lambda: (_record(steps, omitted_from, cap, counter), first, last))[0]
    return record if record.tokens <= cap else None


def with_record(messages: list[StoredMessage], record: StepRecord | None) -> Sequence[StoredMessage | StepRecord]:
    """The messages, with the record where its last step stood."""
    if record is None:
        return messages
    index = index_from(messages, record.folded[-1][1] + 1)
    return [*messages[:index], record, *messages[index:]]


def _record(messages: Sequence[StoredMessage], omitted_from: int | None, cap: int, counter: TokenCounter) -> StepRecord:
    """Cached by content too, for a client that stores nothing and so sends new objects with every turn."""
    steps, seqs = _steps(messages), tuple([each.seq for each in messages])

    def write() -> StepRecord:
        writer = _RecordWriter(steps, omitted_from or seqs[0], seqs[-1])
        fitted = fit_to_cap(writer.message, writer.longest, cap, counter)
        return StepRecord(fitted.body, fitted.tokens, cap, ranges_of(seqs), omitted_from)

    return _RECORDS.get((hash((*steps, seqs)), omitted_from, cap, counter.name), write)


class _RecordWriter:
    def __init__(self, steps: list[_Step], first_seq: int, last_seq: int) -> None:
        self._first, self._last = first_seq, last_seq
        self._entries = entries = list(map(_entry, steps))
        self._order = sorted(range(len(entries)), key=lambda at: (not entries[at].failed, -at))
        """The steps that failed, then the others, each from the newest: an agent must not repeat a failure."""
        self._identifiers, self._last_seen = _ranked_identifiers(entries)
        self._identifier_chars = sum(map(len, self._identifiers)) + len(self._identifiers)
        self.longest = self._identifier_chars + sum([len(each.lines[0]) + 1 for each in entries])

    def message(self, chars: int) -> tuple[Message, Spans]:
        lines = self._lines(max(int((chars - _IDENTIFIER_CHARS) * _LINE_SHARE), chars - self._identifier_chars))
        quoted = "\n".join(lines.values())
        names: defaultdict[int | None, list[str]] = defaultdict(list)
        for name in missing_identifiers(self._identifiers, quoted, chars - len(quoted)):
            names[index if (index := self._last_seen[name]) in lines else None].append(name)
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
        for version in range(len(_QUOTE_CHARS)):
            lines, room = {}, chars
            for index in self._order:
                line = self._entries[index].lines[version]
                if (room := room - len(line) - 1) < -1:
                    break
                lines[index] = line
            else:
                break
        return lines


def _steps(messages: Sequence[StoredMessage]) -> list[_Step]:
    steps: list[_Step] = []
    awaited: dict[str | None, _Step] = {}
    for message in messages:
        body = message.body
        if body["role"] in RESULT_ROLES:
            if step := awaited.pop(body.get("tool_call_id"), None):
                step.result_seq, step.returned = message.seq, text_of(body)
        elif calls := calls_of(body):
            awaited = {}
            for call in calls:
                awaited[call.id] = step = _Step(message.seq, call.name, call.arguments, text_of(body))
                steps.append(step)
        else:
            steps.append(_Step(message.seq, body["role"], text_of(body)))
    return steps


def _entry(step: _Step) -> _Entry:
    """Cached, since a step stands in many records, one for each later fold."""
    return _ENTRIES.get(hash(step), lambda: _read(step))


def _read(step: _Step) -> _Entry:
    opening = f"[{step.seq}] {_quote(step.label, _QUOTE_CHARS[1])}"
    said = (_USED_WEIGHT, identifiers_in(step.said))
    if step.preamble is None:
        lines = tuple(f"{opening}: {_quote(step.said, width)}" for width in _QUOTE_CHARS)
        return _Entry(step.seq, lines, False, (said,))
    arguments, found = _plain_arguments(step.said), landmarks_of(step.returned)
    lines = tuple(f"{opening}({_quote(arguments, width)}) → {_outcome(step, found, width)}" for width in _QUOTE_CHARS)
    failed = bool(found.errors if found.exit_status is None else found.exit_status)
    return _Entry(
        step.seq, lines, failed, (said, (_USED_WEIGHT, identifiers_in(step.preamble)), (1, found.identifiers))
    )


def _ranked_identifiers(entries: Sequence[_Entry]) -> tuple[list[str], dict[str, int]]:
    """Those that are used, repeated and recent come first. With the index of the last entry that each stood in."""
    worth: defaultdict[str, float] = defaultdict(float)
    last_seen: dict[str, int] = {}
    for index, entry in enumerate(entries):
        recency = 1 + index / len(entries)
        for weight, names in entry.identifiers:
            first = weight * recency
            for name, divisor in zip(names, _RANK_DIVISORS, strict=False):
                worth[name] += first / divisor
                last_seen[name] = index
    return sorted(worth, key=worth.__getitem__, reverse=True), last_seen


def _outcome(step: _Step, found: Landmarks, width: int) -> str:
    """The exit status and the last error line, or else the outliers, or else the start of the result."""
    if step.result_seq is None:
        return "no result"
    text = step.returned
    facts = [] if found.exit_status is None else [f"exit {found.exit_status}"]
    if found.errors:
        facts.append(_quote(text[slice(*found.errors[-1])], _QUOTE_CHARS[0]))
    elif found.outliers:
        facts.append(f"unlike the rest: {_quote(' '.join(text[slice(*span)] for span in found.outliers), 2 * width)}")
    elif width == _QUOTE_CHARS[0] or (not facts and len(text) <= 2 * width):
        facts.append(_quote(text, width))
    return f"[{step.result_seq}] {', '.join(facts) or f'{len(text)} characters'}"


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
