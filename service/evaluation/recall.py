"""Scoring strategies on conversations with questions. A question scores when all its evidence is in its prompt."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from service.conversation.errors import OverBudget
from service.conversation.frozen import frozen
from service.conversation.messages import quotable_text
from service.conversation.options import Options, Strategy
from service.conversation.shapes import MessageIn
from service.evaluation.harness import Harness
from service.evaluation.rows import read_rows

Cap = Literal["max_prompt_tokens", "max_history_tokens"]


class Question(BaseModel):
    question: str = Field(min_length=1)
    kind: str = "all"
    evidence: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1)


class Conversation(BaseModel):
    messages: list[MessageIn] = Field(min_length=1)
    questions: list[Question]


@frozen
class Answered:
    """The result for one question."""

    kind: str
    scored: bool
    prompt_tokens: int
    recalled_tokens: int


@frozen
class Trial:
    """One strategy under one budget, with its results so far."""

    strategy: Strategy
    cap: Cap
    budget: int
    answered: list[Answered] = field(default_factory=list)

    @property
    def options(self) -> Options:
        # The history's default cap would otherwise flatten every larger prompt budget.
        caps = {"max_history_tokens": self.budget, self.cap: self.budget}
        return Options.model_validate({"context": {"strategy": self.strategy, "recall_scope": "session", **caps}})

    def score(self, kind: str | None = None) -> float:
        scored = [each.scored for each in self.answered if kind in (None, each.kind)]
        return sum(scored) / len(scored)

    def mean(self, tokens: Callable[[Answered], int]) -> int:
        return round(sum(map(tokens, self.answered)) / len(self.answered))


def read_conversations(path: Path) -> Iterator[Conversation]:
    return read_rows(path, Conversation)


async def score_conversation(
    harness: Harness, conversation: Conversation, trials: Sequence[Trial], advance: Callable[[], None]
) -> None:
    """Ask each question as the next turn, after the worker has caught up. No question sees another."""
    plain = await harness.session(Options.model_validate({"context": {"strategy": "window"}}))
    history = await harness.append(plain, [message.to_new() for message in conversation.messages])
    for trial in trials:
        session = await harness.variant(history, trial.options)
        for question in conversation.questions:
            try:
                prompt = await harness.prompt(session, question.question)
            except OverBudget:
                trial.answered.append(Answered(question.kind, False, 0, 0))
            else:
                shown = [quotable_text(message) for message in prompt.messages]
                scored = all(any(words in text for text in shown) for words in question.evidence)
                recalled = prompt.report["tokens"]["recalled"]
                trial.answered.append(Answered(question.kind, scored, prompt.tokens, recalled))
            advance()
