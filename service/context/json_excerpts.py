"""Shortens JSON so that it still parses, and keeps its shape and identifiers.

Values are copied from the text and never written anew, so a long number or an escape stays as it was.
"""

import json
import re

import orjson

from service.context.excerpts import Excerpt, Spans, fair_cap, log_excerpt, missing_identifiers
from service.context.landmarks import landmarks_of, looks_like_json
from service.conversation.frozen import frozen

_MIN_ITEM_CHARS = 300
"""An array drops items rather than cut each below this: a few whole records say more than many stumps."""
_MIN_FIELD_CHARS = 24
"""An object drops fields rather than cut their values below this."""
_MIN_LOG_CHARS = 240
"""A string with this much room is clipped as a log, mark included. A shorter one just ends early."""
_MAX_MEMBERS = 5000
"""Members of one container that are looked at. No prompt shows more."""
_MAX_DEPTH = 16

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_SEPARATORS = re.compile(r"[\s,:]*")


@frozen
class _Member:
    start: int
    """Of its key, in an object."""
    value: int
    end: int


def is_json(text: str) -> bool:
    """Whether it is an object or an array."""
    if not looks_like_json(text):
        return False
    try:
        orjson.loads(text)
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


class JsonExcerpter:
    """Makes excerpts of one text that `is_json`, parsing it only as far as they show it."""

    def __init__(self, text: str, seq: int) -> None:
        self._text, self._seq = text, seq
        self._members: dict[int, list[_Member]] = {}

    def excerpt(self, chars: int) -> Excerpt:
        """Up to half of `chars` lists the outliers and identifiers of what was cut."""
        text = self._text
        if len(text) <= chars:
            return Excerpt(text, ((0, len(text)),))
        start = len(text) - len(text.lstrip())
        found = landmarks_of(text)
        outliers = [" ".join(text[slice(*span)].replace('"', "").split()) for span in found.outliers]
        names = missing_identifiers(
            (*outliers, *found.identifiers), ",".join(self._kept(start, chars // 2, 0, [])[0]), chars // 2
        )
        spans: list[tuple[int, int]] = []
        kept, dropped = self._kept(start, chars - sum(map(len, names)) - len(names), 0, spans)
        names = missing_identifiers(names, ",".join(kept), chars)
        note = f"[clipped: message {self._seq}{f', {dropped} more' if dropped else ''}"
        note = json.dumps(f"{note}; notable there: {' '.join(names)}]" if names else f"{note}]")
        shown = self._enclosed(start, [*kept, note if text[start] == "[" else f'"clipped":{note}'])
        return Excerpt(shown, self._merged(spans))

    def _value(self, member: _Member, chars: int, depth: int, spans: list[tuple[int, int]]) -> str:
        start, end, text = member.value, member.end, self._text
        if end - start <= max(chars, _MIN_FIELD_CHARS) or text[start] not in '"[{':
            spans.append((start, end))
            return text[start:end]
        if text[start] == '"':
            return self._string(start, end, chars, spans)
        kept, dropped = self._kept(start, chars if depth < _MAX_DEPTH else 0, depth + 1, spans)
        more = f'"… {dropped} more"' if text[start] == "[" else f'"…":"{dropped} more"'
        return self._enclosed(start, [*kept, more] if dropped else kept)

    def _kept(self, start: int, chars: int, depth: int, spans: list[tuple[int, int]]) -> tuple[list[str], str]:
        """A container's first members, the largest shortened to one size, and how many are left out."""
        members = self._members_of(start)
        least = min(_MIN_ITEM_CHARS, max(chars - 1, _MIN_FIELD_CHARS)) if self._text[start] == "[" else _MIN_FIELD_CHARS
        chosen, room = [], chars
        for member in members:
            room -= member.value - member.start + 1 + min(member.end - member.value, least)
            if room < 0:
                break
            chosen.append(member)
        room = chars - sum(each.value - each.start + 1 for each in chosen)
        cap = fair_cap([each.end - each.value for each in chosen], room)
        kept = []
        for member in chosen:
            spans.append((member.start, member.value))
            kept.append(self._text[member.start : member.value] + self._value(member, cap, depth, spans))
        left = len(members) - len(chosen)
        return kept, f"over {left}" if len(members) == _MAX_MEMBERS else str(left or "")

    def _string(self, start: int, end: int, chars: int, spans: list[tuple[int, int]]) -> str:
        value = _DECODER.raw_decode(self._text, start)[0]
        if chars >= _MIN_LOG_CHARS:
            short = log_excerpt(value, chars, self._seq)
        else:
            short = Excerpt(value[:chars] + "…" * (len(value) > chars), ((0, chars),))
        for first, last in short.spans:
            written = orjson.dumps(value[first:last]).decode()[1:-1]
            if (found := self._text.find(written, start, end)) >= 0:
                start = found + len(written)
                spans.append((found, start))
        return orjson.dumps(short.text).decode()

    def _members_of(self, start: int) -> list[_Member]:
        if start not in self._members:
            text, members, position = self._text, list[_Member](), self._next(start + 1)
            while text[position] not in "]}" and len(members) < _MAX_MEMBERS:
                value = self._next(_DECODER.raw_decode(text, position)[1]) if text[start] == "{" else position
                members.append(_Member(position, value, _DECODER.raw_decode(text, value)[1]))
                position = self._next(members[-1].end)
            self._members[start] = members
        return self._members[start]

    def _next(self, position: int) -> int:
        separators = _SEPARATORS.match(self._text, position)
        return separators.end() if separators else position

    def _enclosed(self, start: int, members: list[str]) -> str:
        return f"[{','.join(members)}]" if self._text[start] == "[" else f"{{{','.join(members)}}}"

    def _merged(self, spans: list[tuple[int, int]]) -> Spans:
        """Neighbours that only punctuation parts are one span."""
        merged: list[tuple[int, int]] = []
        for start, end in spans:
            if merged and not self._text[merged[-1][1] : start].strip(' \t\r\n,:[]{}"'):
                merged[-1] = (merged[-1][0], end)
            elif start < end:
                merged.append((start, end))
        return tuple(merged)
