"""One line of `longtalk doctor`'s output."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Literal["ok", "note", "skip", "FAIL"]
    seen: str
    advice: str = ""
