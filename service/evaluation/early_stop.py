"""Scoring early stop. Each question is answered once, to the end, and every setting is tried on that one stream."""

import re
from collections.abc import Sequence
from contextlib import aclosing
from typing import Annotated

from pydantic import BaseModel, Field

from service.conversation.errors import UpstreamFailed
from service.conversation.frozen import frozen
from service.conversation.messages import Message
from service.conversation.options import EarlyStopOptions
from service.conversation.replies import Call, Chunk
from service.early_stop.rule import EarlyStop, estimate_saving
from service.providers.model import Model


class QuestionRow(BaseModel):
    question: str = Field(min_length=1)
    answers: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1)
    """A reply is right if it holds any of these."""
    system: str | None = None
    kind: str = "all"

    def is_answered_by(self, chunks: Sequence[Chunk]) -> bool:
        text = "".join(chunk.delta.get("content") or "" for chunk in chunks)
        # Whole words where a script has them: "8" is not in "1984", but "北京" is in "是北京市".
        patterns = (rf"(?<![a-z0-9]){re.escape(answer)}(?![a-z0-9])" for answer in self.answers)
        return any(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)


@frozen
class Recording:
    """A question with its whole streamed reply."""

    question: QuestionRow
    chunks: list[Chunk]
    cap: int


@frozen
class Outcome:
    """What one setting did to one reply."""

    kind: str
    was_right: bool
    is_right: bool
    whole_tokens: int
    saved_tokens: int
    credited_tokens: int
    stopped: bool


@frozen
class Score:
    """One setting's outcomes over all replies."""

    outcomes: list[Outcome]

    def kept(self, kind: str | None = None) -> float | None:
        """Among the replies that were right when whole, those that still are."""
        right = [each.is_right for each in self.outcomes if each.was_right and kind in (None, each.kind)]
        return sum(right) / len(right) if right else None

    @property
    def stopped(self) -> float:
        return sum(each.stopped for each in self.outcomes) / len(self.outcomes)

    @property
    def whole_tokens(self) -> int:
        return sum(each.whole_tokens for each in self.outcomes)

    @property
    def saved(self) -> float:
        return sum(each.saved_tokens for each in self.outcomes) / self.whole_tokens

    @property
    def credited(self) -> float:
        """What the usage report would have estimated `saved` to be."""
        return sum(each.credited_tokens for each in self.outcomes) / self.whole_tokens


async def record(model: Model, question: QuestionRow, cap: int, temperature: float) -> Recording:
    system: list[Message] = [{"role": "system", "content": question.system}] if question.system else []
    messages = [*system, {"role": "user", "content": question.question}]
    params = {"logprobs": True, "temperature": temperature}
    async with aclosing(model.stream(Call(messages, model.counter.prompt(messages, params), params, cap))) as stream:
        chunks = [chunk async for read in stream for chunk in read]
    if not any(chunk.logprobs for chunk in chunks):
        raise UpstreamFailed(f"{model.name} gives no logprobs, so early stop stays off for it.")
    return Recording(question, chunks, cap)


def with_early_stop(recordings: Sequence[Recording], options: EarlyStopOptions) -> Score:
    outcomes = []
    for each in recordings:
        rule = EarlyStop(options)
        passed = rule.feed(each.chunks)
        if rule.stopped:
            outcomes.append(_outcome(each, passed, rule.tokens, estimate_saving(rule.tokens, each.cap)))
        else:
            outcomes.append(_outcome(each, passed + rule.rest(), _tokens(each.chunks)))
    return Score(outcomes)


def with_fixed_cap(recordings: Sequence[Recording], cap: int) -> Score:
    """What plain `max_tokens` does, which early stop has to beat."""
    outcomes = []
    for each in recordings:
        passed, tokens = [], 0
        for chunk in each.chunks:
            if tokens < cap:
                passed.append(chunk)
                tokens += _tokens([chunk])
        outcomes.append(_outcome(each, passed, tokens))
    return Score(outcomes)


def _outcome(whole: Recording, passed: Sequence[Chunk], billed: int, credited: int = 0) -> Outcome:
    question, tokens = whole.question, _tokens(whole.chunks)
    was_right, is_right = question.is_answered_by(whole.chunks), question.is_answered_by(passed)
    return Outcome(question.kind, was_right, is_right, tokens, tokens - billed, credited, billed < tokens)


def _tokens(chunks: Sequence[Chunk]) -> int:
    return sum(len(chunk.logprobs or ()) or bool(chunk.delta.get("content")) for chunk in chunks)
