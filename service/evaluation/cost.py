"""What conversations cost under each strategy, beside sending everything and summarising on every turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, zip_longest

import orjson
from pydantic import BaseModel, Field

from service.context.shares import plan_shares
from service.conversation.messages import Message, NewMessage, text_of
from service.conversation.options import Options, Strategy
from service.conversation.replies import Usage
from service.conversation.settings import Settings
from service.conversation.shapes import MessageIn
from service.evaluation.harness import Harness
from service.tokens.counter import TokenCounter
from service.turns.requests import TurnRequest
from service.usage.report import Selection, UsageReport

EVERYTHING = "send everything"
EVERY_TURN = "summarise every turn"

_CARRIED = ("pinned", "kept", "summary", "recent", "recalled")


class Transcript(BaseModel):
    messages: list[MessageIn] = Field(min_length=1)
    system: str | None = None


@dataclass(frozen=True, slots=True)
class Exchange:
    """One call to the chat model."""

    asked: list[NewMessage]
    replies: list[NewMessage]
    history: int
    """Tokens of all the messages before it."""
    asked_tokens: int
    reply_tokens: int


@dataclass(frozen=True, slots=True)
class Plan:
    system: str | None
    greeting: list[NewMessage]
    exchanges: list[Exchange]


@dataclass(frozen=True, slots=True)
class Bill:
    """One turn, with the work that it caused."""

    chat: Usage
    """Its cached tokens are the longest start that an earlier prompt had too."""
    carried: int
    summary_input: int = 0
    summary_output: int = 0
    embedded: int = 0
    embedding_cost: float = 0

    @property
    def own_tokens(self) -> int:
        return self.summary_input + self.summary_output + self.embedded

    @property
    def tokens(self) -> int:
        return self.chat.prompt_tokens + self.chat.completion_tokens + self.own_tokens


Bills = Sequence[Sequence[Bill]]
"""By conversation, then by turn."""


@dataclass(frozen=True, slots=True)
class Pricing:
    chat: Callable[[Usage], float | None]
    summary: Callable[[Usage], float | None]
    cached_price: float = 1
    """As a part of the input price."""
    shortest_prefix: int = 0

    def of(self, bill: Bill) -> float:
        cached = bill.chat.cached_tokens if bill.chat.cached_tokens >= self.shortest_prefix else 0
        discount = (1 - self.cached_price) * (self.chat(Usage(cached)) or 0)
        summary = self.summary(Usage(bill.summary_input, bill.summary_output)) or 0
        return (self.chat(replace(bill.chat, cached_tokens=0)) or 0) - discount + summary + bill.embedding_cost

    def by_turn(self, bills: Bills) -> list[float]:
        """The running total of all conversations after each turn."""
        return list(accumulate(sum(self.of(bill) for bill in turn if bill) for turn in zip_longest(*bills)))

    def break_even(self, bills: Bills, everything: Bills) -> int | None:
        """The index of the turn from which `bills` add up to less than sending everything, and stay so."""
        totals = list(zip(self.by_turn(bills), self.by_turn(everything), strict=True))
        turn = 1 + max((turn for turn, (own, other) in enumerate(totals) if own >= other), default=-1)
        return turn if turn < len(totals) else None


def plan(transcript: Transcript, counter: TokenCounter, first: int | None) -> Plan:
    """With `first`, the last exchange is the one whose history reaches that many tokens."""
    messages, system = [message.to_new() for message in transcript.messages], transcript.system
    if system is None and messages[0].body["role"] == "system":
        system = text_of(messages.pop(0).body)
    runs = list(_runs(messages))
    greeting = runs.pop(0)[1] if runs and not runs[0][0] else []
    framing = counter.message({"role": "assistant", "content": ""})
    history, exchanges = _tokens(greeting, counter), []
    for asked, replies in runs:
        asked_tokens, reply_tokens = _tokens(asked, counter), _tokens(replies, counter)
        exchanges.append(Exchange(asked, replies, history, asked_tokens, max(0, reply_tokens - framing)))
        if first is not None and history >= first:
            break
        history += asked_tokens + reply_tokens
    return Plan(system, greeting, exchanges)


def send_everything(planned: Plan, counter: TokenCounter) -> list[Bill]:
    bills, system, repeated = [], _system_tokens(planned, counter), 0
    for each in planned.exchanges:
        sent = system + each.history + each.asked_tokens
        bills.append(Bill(Usage(sent + counter.overhead({}), each.reply_tokens, repeated), each.history))
        repeated = sent
    return bills


def summarise_every_turn(planned: Plan, counter: TokenCounter, settings: Settings, history: int) -> list[Bill]:
    """A prompt is the summary and the new message. A summary is as long as `summary`'s, or as the history so far."""
    longest = min(settings.summary_max_tokens, plan_shares("summary", history).summary)
    instructions = counter.prompt([{"role": "system", "content": settings.summary_prompt}], {})
    system, summary, bills = _system_tokens(planned, counter), 0, list[Bill]()
    for each in planned.exchanges:
        prompt = system + summary + each.asked_tokens + counter.overhead({})
        read = summary + each.asked_tokens + each.reply_tokens
        chat = Usage(prompt, each.reply_tokens, system if bills else 0)
        bills.append(Bill(chat, summary, instructions + read, min(longest, read)))
        summary = min(longest, read)
    return bills


async def replay(
    harness: Harness, planned: Plan, strategy: Strategy, history: int, advance: Callable[[], None]
) -> list[Bill]:
    """Through the product's own builder and worker, which catches up after every turn."""
    services = harness.services
    books, counter = UsageReport(services.database, services.models), await services.models.counter(harness.model)
    context = {"strategy": strategy, "max_history_tokens": history, "recall_scope": "session"}
    session = await harness.session(Options.model_validate({"context": context}), system=planned.system)
    session = await harness.append(session, planned.greeting)
    cache, bills = _PrefixCache(counter), []
    summarised = embedded = dict.fromkeys(("input_tokens", "output_tokens", "tokens", "cost"), 0)
    for each in planned.exchanges:
        prompt = (await services.composer.compose(session, TurnRequest(each.asked))).prompt
        chat = Usage(prompt.tokens, each.reply_tokens, cache.read(prompt.messages))
        bill = Bill(chat, sum(prompt.report["tokens"][part] for part in _CARRIED))
        version = session.summary_version
        session = await harness.append(session, each.asked + each.replies)
        if session.summary_version != version:
            before, summarised = (
                summarised,
                (await books.totals(Selection(session=session.id, kind="summary")))["spent"],
            )
            read, written = (summarised[name] - before[name] for name in ("input_tokens", "output_tokens"))
            bill = replace(bill, summary_input=read, summary_output=written)
        if services.embedder:
            before, embedded = embedded, (await books.totals(Selection(session=session.id, kind="embedding")))["spent"]
            tokens, cost = (embedded[name] - before[name] for name in ("tokens", "cost"))
            bill = replace(bill, embedded=tokens, embedding_cost=cost)
        bills.append(bill)
        advance()
    return bills


class _PrefixCache:
    """A provider's cache that never forgets, and matches whole messages."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._tokens: dict[int, int] = {}

    def read(self, messages: Sequence[Message]) -> int:
        prefix = tokens = cached = 0
        for message in messages:
            prefix = hash((prefix, orjson.dumps(message)))
            if prefix in self._tokens:
                cached = tokens = self._tokens[prefix]
            else:
                tokens = self._tokens[prefix] = tokens + self._counter.message(message)
        return cached


def _runs(messages: Sequence[NewMessage]) -> Iterator[tuple[list[NewMessage], list[NewMessage]]]:
    """What was asked, and the assistant's messages that follow it. An unanswered ending is left out."""
    asked: list[NewMessage] = []
    replies: list[NewMessage] = []
    for message in messages:
        if message.body["role"] == "assistant":
            replies.append(message)
            continue
        if replies:
            yield asked, replies
            asked, replies = [], []
        asked.append(message)
    if replies:
        yield asked, replies


def _tokens(messages: Sequence[NewMessage], counter: TokenCounter) -> int:
    return sum(counter.message(message.body) for message in messages)


def _system_tokens(planned: Plan, counter: TokenCounter) -> int:
    return counter.message({"role": "system", "content": planned.system}) if planned.system else 0
