"""What conversations cost under each strategy, beside sending everything and summarising on every turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile, zip_longest
from operator import eq
from statistics import median

from pydantic import BaseModel, Field

from service.context.shares import plan_shares
from service.context.values import Prompt
from service.conversation.messages import Message, NewMessage, text_of
from service.conversation.options import ContextOptions, Options
from service.conversation.prompt_parts import PARTS
from service.conversation.replies import Call, Usage
from service.conversation.settings import Settings
from service.conversation.shapes import MessageIn
from service.evaluation.harness import Harness
from service.evaluation.identifiers import carried_over, holds_all, searched_text
from service.providers.cache_markers import prefix_ends
from service.tokens.counter import TokenCounter
from service.turns.requests import TurnRequest
from service.usage.report import Selection, UsageReport

EVERYTHING = "send everything"
EVERY_TURN = "summarise every turn"

CACHED_PRICE = 0.1
"""Of the full price, for input that repeats the previous prompt's leading messages, in `input_bill`."""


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
    identifiers: frozenset[str]
    """Those that its recorded calls take from before the newest message."""


@dataclass(frozen=True, slots=True)
class Plan:
    system: str | None
    greeting: list[NewMessage]
    exchanges: list[Exchange]


@dataclass(frozen=True, slots=True)
class Bill:
    """One turn, with the work that it caused."""

    chat: Usage
    """Its cached tokens are the leading messages that the previous prompt had too."""
    carried: int
    summary_input: int = 0
    summary_output: int = 0
    embedded: int = 0
    embedding_cost: float = 0
    has_identifiers: bool | None = None
    """Whether the prompt held all those of its exchange; None if it cut nothing, or none were needed."""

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
    is_cached: bool = False
    cached_price: float | None = None
    """As a part of the input price, in place of the model's own prices for reading and writing its cache."""
    shortest_prefix: int = 0

    def of(self, bill: Bill) -> float:
        used = bill.chat
        uncached = Usage(used.prompt_tokens, used.completion_tokens)
        if not self.is_cached or used.cached_tokens + used.cache_write_tokens < self.shortest_prefix:
            used = uncached
        elif used.cached_tokens < self.shortest_prefix:
            used = replace(uncached, cache_write_tokens=used.cached_tokens + used.cache_write_tokens)
        chat = self.chat(used) or 0
        if self.cached_price is not None:
            chat = (self.chat(uncached) or 0) - (1 - self.cached_price) * (self.chat(Usage(used.cached_tokens)) or 0)
        return chat + (self.summary(Usage(bill.summary_input, bill.summary_output)) or 0) + bill.embedding_cost

    def by_turn(self, bills: Bills) -> list[float]:
        """The running total of all conversations after each turn."""
        return list(accumulate(sum(self.of(bill) for bill in turn if bill) for turn in zip_longest(*bills)))

    def break_even(self, bills: Bills, everything: Bills) -> int | None:
        """The index of the turn from which `bills` add up to less than sending everything, and stay so."""
        totals = list(zip(self.by_turn(bills), self.by_turn(everything), strict=True))
        turn = 1 + max((turn for turn, (own, other) in enumerate(totals) if own >= other), default=-1)
        return turn if turn < len(totals) else None


def input_bill(bills: Sequence[Bill]) -> float:
    """One conversation's input tokens with the cached ones at `CACHED_PRICE`, and those of Longtalk's own calls."""
    return sum(
        each.chat.prompt_tokens - (1 - CACHED_PRICE) * each.chat.cached_tokens + each.summary_input + each.embedded
        for each in bills
    )


def relative_bills(bills: Bills, everything: Bills) -> tuple[float, float]:
    """The `input_bill` against that of sending everything: of all conversations together, and of the median one."""
    own, full = [input_bill(each) for each in bills], [input_bill(each) for each in everything]
    return sum(own) / sum(full), median(one / other for one, other in zip(own, full, strict=True))


def identifier_score(bills: Bills) -> tuple[int, int]:
    """How many calls found all their identifiers in a prompt that cut something, and how many needed any."""
    scored = [bill.has_identifiers for each in bills for bill in each if bill.has_identifiers is not None]
    return sum(scored), len(scored)


def plan(transcript: Transcript, counter: TokenCounter, first: int | None) -> Plan:
    """With `first`, the last exchange is the one whose history reaches that many tokens."""
    messages, system = [message.to_new() for message in transcript.messages], transcript.system
    if system is None and messages[0].body["role"] == "system":
        system = text_of(messages.pop(0).body)
    runs = list(_runs(messages))
    greeting = runs.pop(0)[1] if runs and not runs[0][0] else []
    framing = counter.message({"role": "assistant", "content": ""})
    history, exchanges = _tokens(greeting, counter), []
    texts = [searched_text(each.body) for each in greeting]
    for asked, replies in runs:
        texts += [searched_text(each.body) for each in asked]
        identifiers = carried_over([each.body for each in replies], texts[:-1], f"{system or ''}\n{texts[-1]}")
        texts += [searched_text(each.body) for each in replies]
        asked_tokens, reply_tokens = _tokens(asked, counter), _tokens(replies, counter)
        exchanges.append(Exchange(asked, replies, history, asked_tokens, max(0, reply_tokens - framing), identifiers))
        if first is not None and history >= first:
            break
        history += asked_tokens + reply_tokens
    return Plan(system, greeting, exchanges)


def send_everything(planned: Plan, counter: TokenCounter) -> list[Bill]:
    bills, system, repeated = [], _system_tokens(planned, counter), 0
    for each in planned.exchanges:
        sent = system + each.history + each.asked_tokens
        chat = Usage(sent + counter.overhead({}), each.reply_tokens, repeated, cache_write_tokens=sent - repeated)
        bills.append(Bill(chat, each.history))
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


async def replay(harness: Harness, planned: Plan, context: ContextOptions, advance: Callable[[], None]) -> list[Bill]:
    """Through the product's own builder and worker, which catches up after every turn."""
    services = harness.services
    books, counter = UsageReport(services.database, services.models), await services.models.counter(harness.model)
    session = await harness.session(Options(context=context), system=planned.system)
    session = await harness.append(session, planned.greeting)
    meter, bills = PromptMeter(counter), []
    summarised = embedded = dict.fromkeys(("input_tokens", "output_tokens", "tokens", "cost"), 0)
    for each in planned.exchanges:
        prompt = (await services.composer.compose(session, TurnRequest(each.asked))).prompt
        carried = sum(prompt.report["tokens"][name] for name, part in PARTS.items() if part.is_history)
        is_cut = prompt.report["clipped"] or prompt.report["verbatim"] != [[1, session.last_seq + len(each.asked)]]
        bill = meter.bill(each, prompt.messages, prompt.tokens, _cacheable(prompt), is_cut=bool(is_cut))
        bill = replace(bill, carried=carried)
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


class PromptMeter:
    """Bills and scores one conversation's prompts, in order, against a cache that holds the previous prompt."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._previous: Sequence[Message] = ()
        self._sizes: list[int] = []

    def bill(
        self, exchange: Exchange, messages: Sequence[Message], tokens: int, cacheable: int, *, is_cut: bool
    ) -> Bill:
        """`cacheable` is how many of the leading messages the provider is asked to cache."""
        repeated = sum(1 for _ in takewhile(bool, map(eq, self._previous, messages)))
        self._previous = messages
        self._sizes[repeated:] = map(self._counter.message, messages[repeated:])
        cached, written = sum(self._sizes[:repeated]), sum(self._sizes[repeated:cacheable])
        has_identifiers = holds_all(exchange.identifiers, messages) if is_cut and exchange.identifiers else None
        chat = Usage(tokens, exchange.reply_tokens, cached, cache_write_tokens=written)
        return Bill(chat, 0, has_identifiers=has_identifiers)


def _cacheable(prompt: Prompt) -> int:
    return max(prefix_ends(Call(prompt.messages, prompt.tokens, part_ends=prompt.part_ends)))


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
