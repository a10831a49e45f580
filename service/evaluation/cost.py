"""Replays transcripts under a strategy, or as if everything were sent or summarised, and bills each turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import Any

from pydantic import BaseModel, Field

from service.context.shares import plan_shares
from service.context.values import Prompt
from service.conversation.frozen import frozen
from service.conversation.messages import Message, NewMessage, text_of
from service.conversation.options import ContextOptions, Options
from service.conversation.prompt_parts import PARTS
from service.conversation.replies import Call, Usage
from service.conversation.settings import Settings
from service.conversation.shapes import MessageIn
from service.evaluation.bills import Bill
from service.evaluation.harness import Harness
from service.evaluation.identifiers import carried_over, holds_all, searched_text
from service.providers.cache_markers import prefix_ends
from service.tokens.counter import TokenCounter
from service.turns.requests import TurnRequest
from service.usage.ledger import CallKind
from service.usage.report import UsageFilter, UsageReport

EVERYTHING = "send everything"
EVERY_TURN = "summarise every turn"


class Transcript(BaseModel):
    messages: list[MessageIn] = Field(min_length=1)
    system: str | None = None


@frozen
class RecordedTurn:
    """One call to the chat model."""

    asked: list[NewMessage]
    replies: list[NewMessage]
    history: int
    """Tokens of all the messages before it."""
    asked_tokens: int
    reply_tokens: int
    identifiers: frozenset[str]
    """Those that its recorded calls take from before the newest message."""


@frozen
class Plan:
    """A transcript, cut into turns and counted."""

    system: str | None
    greeting: list[NewMessage]
    turns: list[RecordedTurn]


def plan(transcript: Transcript, counter: TokenCounter, first: int | None) -> Plan:
    """Cut a transcript into turns. With `first`, the last is the one whose history reaches that many tokens."""
    messages, system = [message.to_new() for message in transcript.messages], transcript.system
    if system is None and messages[0].body["role"] == "system":
        system = text_of(messages.pop(0).body)
    runs = list(_runs(messages))
    greeting = runs.pop(0)[1] if runs and not runs[0][0] else []
    framing = counter.message({"role": "assistant", "content": ""})
    history, turns = _tokens(greeting, counter), []
    texts = [searched_text(each.body) for each in greeting]
    for asked, replies in runs:
        texts += [searched_text(each.body) for each in asked]
        identifiers = carried_over([each.body for each in replies], texts[:-1], f"{system or ''}\n{texts[-1]}")
        texts += [searched_text(each.body) for each in replies]
        asked_tokens, reply_tokens = _tokens(asked, counter), _tokens(replies, counter)
        turns.append(RecordedTurn(asked, replies, history, asked_tokens, max(0, reply_tokens - framing), identifiers))
        if first is not None and history >= first:
            break
        history += asked_tokens + reply_tokens
    return Plan(system, greeting, turns)


def send_everything(planned: Plan, counter: TokenCounter) -> list[Bill]:
    bills, system, repeated = [], _system_tokens(planned, counter), 0
    for each in planned.turns:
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
    for each in planned.turns:
        prompt = system + summary + each.asked_tokens + counter.overhead({})
        read = summary + each.asked_tokens + each.reply_tokens
        chat = Usage(prompt, each.reply_tokens, system if bills else 0)
        bills.append(Bill(chat, summary, instructions + read, min(longest, read)))
        summary = min(longest, read)
    return bills


async def replay(harness: Harness, planned: Plan, context: ContextOptions, advance: Callable[[], None]) -> list[Bill]:
    """Replay through the product's own builder and worker, which catches up after every turn."""
    services = harness.services
    usage, counter = UsageReport(services.database, services.models), await services.models.counter(harness.model)
    session = await harness.session(Options(context=context), system=planned.system)
    session = await harness.append(session, planned.greeting)
    meter, bills = PromptMeter(counter), []
    totals: dict[CallKind, dict[str, Any]] = {}

    async def newly_spent(kind: CallKind) -> dict[str, Any]:
        before = totals.get(kind, {})
        totals[kind] = (await usage.totals(UsageFilter(session=session.id, kind=kind)))["spent"]
        return {name: total - before.get(name, 0) for name, total in totals[kind].items()}

    for each in planned.turns:
        prompt = (await services.composer.compose(session, TurnRequest(each.asked))).prompt
        carried = sum(prompt.report["tokens"][name] for name, part in PARTS.items() if part.is_history)
        is_cut = prompt.report["clipped"] or prompt.report["verbatim"] != [[1, session.last_seq + len(each.asked)]]
        bill = meter.bill(each, prompt.messages, prompt.tokens, _cacheable(prompt), is_cut=bool(is_cut))
        bill = replace(bill, carried=carried)
        version = session.summary_version
        session = await harness.append(session, each.asked + each.replies)
        if session.summary_version != version:
            spent = await newly_spent("summary")
            bill = replace(bill, summary_input=spent["input_tokens"], summary_output=spent["output_tokens"])
        if services.embedder:
            spent = await newly_spent("embedding")
            bill = replace(bill, embedded=spent["tokens"], embedding_cost=spent["cost"])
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
        self, turn: RecordedTurn, messages: Sequence[Message], tokens: int, cacheable: int, *, is_cut: bool
    ) -> Bill:
        """`cacheable` is how many of the leading messages the provider is asked to cache."""
        repeated = sum(1 for _ in takewhile(bool, map(eq, self._previous, messages)))
        self._previous = messages
        self._sizes[repeated:] = map(self._counter.message, messages[repeated:])
        cached, written = sum(self._sizes[:repeated]), sum(self._sizes[repeated:cacheable])
        has_identifiers = holds_all(turn.identifiers, messages) if is_cut and turn.identifiers else None
        chat = Usage(tokens, turn.reply_tokens, cached, cache_write_tokens=written)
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
