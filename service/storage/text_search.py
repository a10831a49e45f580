"""Substring search for operators, which ignores case in every script and on both databases."""

import re
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Text, type_coerce

from service.storage.columns import JsonText


def contains(column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    """Whether the column holds the text. In JSON, `plan: gold · seats: 5` finds `"plan":"gold","seats":5`.

    It is a regular expression that spells out each letter's cases, since `lower` knows only ASCII in SQLite and under
    Postgres's C collation.
    """
    is_json = isinstance(column.type, JsonText)

    def pattern(found: re.Match[str]) -> str:
        if mark := found["mark"]:
            return f'"?{mark} *"?'
        if found["dot"]:
            return '"?,"?'
        if found[0].isspace():
            return r"(?:\s|\\[nrt])+"
        forms = {found[0], found[0].lower(), found[0].upper()}
        spelt = (orjson.dumps(form).decode()[1:-1] if is_json else form for form in sorted(forms))
        return f"(?:{'|'.join(map(re.escape, spelt))})"

    return type_coerce(column, Text).regexp_match(
        re.sub(r"(?P<mark>[:,]) *|(?P<dot> · (?=[^:]+:))|\s+|.", pattern, text.strip())
    )
