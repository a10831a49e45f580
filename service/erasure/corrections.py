"""What an erase takes from the hand-written chapters of a summary: the sentences that came from the erased messages."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.chapters import Chapter
from service.conversation.messages import Message, StoredMessage, calls_of, text_of
from service.conversation.sessions import Session, new_id
from service.search.terms import terms_of, words_of
from service.storage.lineage import in_log, log_range
from service.storage.schema import messages

_SENTENCE = re.compile(r".*?(?:[.!?;](?=\s)|[。！？；\n]|$)\s*")
_MESSAGES_A_READ = 500


async def without_quotes(
    connection: AsyncConnection, session: Session, by_hand: Sequence[Chapter], erased: Sequence[StoredMessage]
) -> dict[str, Chapter]:
    """By id, a copy of each chapter that quotes an erased message, without the sentences that do.

    A sentence quotes a message if it has one of its words, in any inflection, that no remaining message has.
    """
    if not by_hand:
        return {}
    written = {word for chapter in by_hand for word in _words(chapter.text)}
    quoted = written.intersection(word for message in erased for word in _words_in(message.body))
    for after in range(0, session.last_seq, _MESSAGES_A_READ):
        if not quoted:
            break
        rows = await connection.execute(in_log(messages), log_range(session, after, after + _MESSAGES_A_READ))
        quoted.difference_update(word for row in rows for word in _words_in(row.body))
    quotes = {each for chapter in by_hand for each in _sentences(chapter.text) if quoted & _words(each)}
    return {chapter.id: _without(quotes, chapter) for chapter in by_hand if quotes & _sentences(chapter.text)}


def without_model_text(
    by_hand: Mapping[str, Chapter], chapters: Mapping[str, Chapter], dead: Collection[str]
) -> dict[str, Chapter]:
    """By id, a copy of each chapter that was edited from a `dead` one of the model's, with only the operator's words.

    The sentences that the operator left as they were may retell an erased message in any words or language. The copy
    covers no messages, so the model reads its range again, and is shown the copy as a correction.
    """
    by_model = {key: _own_sentences(each, chapters) for key, each in chapters.items() if by_hand and not each.by_hand}
    tainted = {sentence for key in dead for sentence in by_model.get(key, ())}
    inherited = {sentence for sentences in by_model.values() for sentence in sentences}
    return {
        key: replace(_without(inherited, chapter), after_seq=0, through_seq=0, covered_tokens=0)
        for key, chapter in by_hand.items()
        if tainted & _sentences(chapters[key].text)
    }


def _own_sentences(chapter: Chapter, chapters: Mapping[str, Chapter]) -> set[str]:
    """The sentences of a model's chapter, less those that it copied from a correction."""
    copied = (_sentences(chapters[key].text) for key in chapter.corrections if key in chapters)
    return _sentences(chapter.shown).difference(*copied)


def _without(sentences: Collection[str], chapter: Chapter) -> Chapter:
    text = "".join(each for each in _SENTENCE.findall(chapter.text) if each.strip() not in sentences).strip()
    return replace(chapter, id=new_id("chap"), text=text, tokens=chapter.tokens * len(text) // (len(chapter.text) or 1))


def _sentences(text: str) -> set[str]:
    return {each.strip() for each in _SENTENCE.findall(text)} - {""}


def _words(text: str) -> set[str | int]:
    """Its words but for stop words, each as written and as its search terms."""
    words = {word for word in set(words_of(text)) if terms_of("", [word])}
    return {*words, *terms_of("", words)}


def _words_in(body: Message) -> set[str | int]:
    return _words(" ".join([text_of(body), *(call.arguments for call in calls_of(body))]))
