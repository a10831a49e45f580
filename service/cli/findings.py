"""One line of `longtalk doctor`'s output."""

from typing import Literal

from service.conversation.frozen import frozen


@frozen
class Finding:
    verdict: Literal["ok", "note", "skip", "FAIL"]
    seen: str
    advice: str = ""
