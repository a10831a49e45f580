"""Reading the reply to one of Longtalk's own calls: the answer without the model's thinking, or why there is none."""

import re

from service.conversation.errors import UpstreamFailed
from service.conversation.messages import text_of
from service.conversation.replies import Reply

_TAG = r"(?:think|thinking|thought|reasoning|seed:think)"
_OPENS = re.compile(rf"\s*[<\[◁]{_TAG}[>\]▷]", re.IGNORECASE)
_CLOSES = re.compile(rf"[<\[◁]/{_TAG}[>\]▷]", re.IGNORECASE)
_WHOLE = frozenset({"stop", "end_turn", "eos", "eos_token", "stop_sequence"})


class UnusableReply(UpstreamFailed):
    """The provider answered, and billed, but the reply is cut off, refused or empty."""

    code = "unusable_reply"


def answer_of(reply: Reply) -> str:
    if reply.finish_reason not in _WHOLE:
        raise UnusableReply(f"The summary model's reply was cut off (finish_reason {reply.finish_reason}).")
    if reply.message.get("refusal"):
        raise UnusableReply("The summary model refused.")
    # Some chat templates open the thinking themselves, so that only its end shows.
    text = _CLOSES.split(text_of(reply.message))[-1].strip()
    if not text or _OPENS.match(text):
        raise UnusableReply("The summary model's reply was empty, or held only its thinking.")
    return text
