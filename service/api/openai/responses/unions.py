"""The check that goes before each of OpenAI's unions, which have many more members than Longtalk can serve."""

from collections.abc import Collection
from typing import Any

from pydantic import BeforeValidator


def only_types(what: str, *supported: str, unlisted: Collection[str] = ()) -> BeforeValidator:
    """Refuses by name any other `type`. The `unlisted` ones pass too, but are not offered in the message."""

    def check(given: Any) -> Any:
        kind = given.get("type") if isinstance(given, dict) else None
        if isinstance(kind, str) and kind not in supported and kind not in unlisted:
            raise ValueError(f"{what} of type `{kind[:100]}` is not supported; use {', '.join(supported)}")
        return given

    return BeforeValidator(check)
