"""Turns pydantic's validation errors into messages for users."""

from collections.abc import Mapping, Sequence
from typing import Any

_UNION_BRANCHES = ("str", "constrained-int", "constrained-str")
_MAX_NAME_CHARS = 100
"""A path can hold a key that the client chose, and an error should not echo megabytes."""


def explain_invalid(errors: Sequence[Mapping[str, Any]], *, skip: int = 0) -> tuple[str | None, str]:
    """The dotted path of the faulty field, less its first `skip` steps, and a message that opens with that path."""
    # Of a union's errors, the branch that the writer meant gives the deepest, or at least accepts the type.
    error = max(errors, key=lambda error: (len(error["loc"]), not error["type"].endswith("_type")))
    steps = (str(step) for step in error["loc"][skip:])
    path = ".".join(step[:_MAX_NAME_CHARS] for step in steps if "[" not in step and step not in _UNION_BRANCHES)
    cause = error["msg"].removeprefix("Value error, ")
    return (path, f"`{path}`: {cause}") if path else (None, cause)
