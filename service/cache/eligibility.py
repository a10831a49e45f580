"""Which turns and replies may be cached, and whether a question depends on its conversation."""

import re
from collections.abc import Sequence

from service.cache import lexicon
from service.cache.analysis import analyse, canonical
from service.cache.normal_form import loose_form
from service.conversation.messages import UNSENT_FIELDS, Message, text_of
from service.conversation.replies import Reply
from service.search.terms import HAN

MAX_TEXT_CHARACTERS = 32_000
"""Of a question or an answer. Longer ones seldom repeat, and would swell the table."""
MAX_QUESTION_CHARACTERS = 500
"""A longer one matches only exactly, and only at a conversation's start: embedders read no more than its opening."""

_POINTING = re.compile(lexicon.POINTING, re.VERBOSE)
_NOT_POINTING = re.compile(lexicon.NOT_POINTING)
_ONE_QUESTION = re.compile(
    rf"{lexicon.OPENS_A_QUESTION}[^.?!]*|[^.?!。,]*(?:吗|{'|'.join(lexicon.HAN_ASKING)})[^.?!。,]*"
)
_SPACED_WORD = re.compile(r"\w+", re.ASCII)
_ENGLISH = lexicon.FILLERS | lexicon.ASKING
_CHINESE, _KANA = re.compile(f"[{HAN}]"), re.compile("[\u3040-\u30ff]")


def message_exclusion(message: Message) -> str | None:
    """The reason why a user's message is not cached, if there is one."""
    content = message.get("content")
    has_media = isinstance(content, list) and any(part.get("type") != "text" for part in content)
    if has_media or message.keys() - {"role", "content", "name", *UNSENT_FIELDS} or not text_of(message).strip():
        return "not_text"
    return "too_long" if len(text_of(message)) > MAX_TEXT_CHARACTERS else None


def reply_exclusion(reply: Reply) -> str | None:
    """The reason why a reply is not cached, if there is one."""
    message = reply.message
    if message.get("tool_calls") or message.get("function_call"):
        return "tool_use"
    if reply.finish_reason != "stop":
        return "incomplete_reply"
    if message.get("refusal") or message.get("audio") or not text_of(message).strip():
        return "not_text"
    return "too_long" if len(text_of(message)) > MAX_TEXT_CHARACTERS else None


def is_self_contained(text: str, *, only_repeated: bool = False) -> bool:
    """Whether a question means the same in any conversation. "Why?" and "How much is it?" do not."""
    if len(text) > MAX_QUESTION_CHARACTERS or _points_back(folded := loose_form(text)):
        return False
    analysis = analyse(text)
    topic = analysis.content - lexicon.ASKING
    if only_repeated:
        return bool(topic)
    # One bare topic takes its subject from the conversation: "What is the price?", "How long is the warranty?"
    if "the" in analysis.words:
        topic -= lexicon.MEASURES
    return len(topic) >= 2 and _in_known_language(folded)


def bears_on(earlier: Sequence[str], question: str) -> bool:
    """Whether the user has said something about the question's subject, so that a general answer may not do."""
    said = " ".join(filter(_may_state_a_fact, map(loose_form, earlier)))
    stems = set(map(canonical, set(_SPACED_WORD.findall(said))))
    return any(word in (stems if word.isascii() else said) for word in analyse(question).content - lexicon.ASKING)


def _may_state_a_fact(said: str) -> bool:
    """True of anything but one plain question."""
    return len(said) > MAX_QUESTION_CHARACTERS or not _ONE_QUESTION.fullmatch(said) or _points_back(said)


def _points_back(folded: str) -> bool:
    return bool(_POINTING.search(_NOT_POINTING.sub("", folded)))


def _in_known_language(folded: str) -> bool:
    """Whether it is English or Chinese. In any other language, words that point back would go unseen."""
    if _CHINESE.search(folded):
        return not _KANA.search(folded)
    return len(_ENGLISH.intersection(_SPACED_WORD.findall(folded))) >= 2
