"""The upstream calls of a turn that offers the history tool: ask, answer the model's lookups, and ask again.

Lookups are never stored in the log, and no client sees them. One that the model makes beside a call to the client's
tools is noted on the stored reply, and answered when the client brings its results.
"""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

from service.concurrency.offload import offload_if_large
from service.context.builder import build
from service.context.frames import frame
from service.conversation.errors import OverBudget, UpstreamFailed
from service.conversation.messages import PRIVATE_FIELD, RESULT_ROLES, Message, calls_of, makes_calls
from service.conversation.replies import Reply, Usage
from service.history_tool.lookups import HistoryReader, Lookup
from service.history_tool.stream import SEPARATOR, TEXT_FIELDS, JoinedStream
from service.history_tool.tool import TOOL_NAME, without_history_tool
from service.turns.composer import Draft
from service.turns.generation import DROPPED, Generation
from service.turns.requests import Listener, usage_view

MAX_ROUNDS = 4
"""Replies of lookups alone in one turn: a search, a read, and a second try of each."""
MAX_LOOKUPS = 8
"""Answered in one turn."""
_MAX_ANSWER_TOKENS = 2000
"""About three pages. The model can read on from where one ends."""
_MIN_ANSWER_TOKENS = 100
_DEFERRED = "lookups"
"""Within a reply's private field: the arguments of the lookups that wait for the next turn."""
_NO_MORE = "No more lookups can be answered in this turn. Go on with what you have."


class LookupRounds(Generation):
    """Runs one plain `Generation` for each round, and presents them as one."""

    def __init__(self, draft: Draft, listener: Listener, reader: HistoryReader) -> None:
        super().__init__(draft, listener)
        self._reader = reader
        self._stream = JoinedStream(listener.send) if listener.send else None
        self._listener = Listener(send=self._stream.send if self._stream else None)
        self._round: Generation | None = None
        self._earlier: list[Reply] = []
        """The replies that held only lookups."""
        self._added: list[Message] = []
        """What follows the prompt: those replies, each with its answers."""
        self._lookups: list[dict[str, Any]] = []
        self._room = draft.prompt.budget.prompt - draft.prompt.min_tokens
        """Tokens that are left for lookups, if all that is optional leaves the prompt."""

    @property
    def has_spoken(self) -> bool:
        return self._stream is not None and self._stream.has_spoken

    async def run(self) -> Reply:
        self._report(())
        await self._answer_deferred()
        while True:
            is_open = len(self._earlier) < MAX_ROUNDS and self._has_room()
            self._round = Generation(await self._next_draft(is_open), self._listener)
            reply = await self._round.run()
            self.early_stop, self.stopped_tokens = self._round.early_stop, self._round.stopped_tokens
            calls = calls_of(reply.message)
            if not (is_open and calls and all(call.name == TOOL_NAME for call in calls)):
                break
            if reply.finish_reason == "length":
                break
            self._round = None
            self._earlier.append(reply)
            self._draft.call.discarded.append(reply.usage)
            await self._answer_round(reply.message)
            if self._stream:
                self._stream.next_round()
        final = self._for_client(reply)
        if calls and final.finish_reason != "length" and not (final.message["content"] or makes_calls(final.message)):
            raise UpstreamFailed("The model went on calling the history tool past its limit, and gave no reply.")
        self._reply = final
        return final

    def so_far(self, finish_reason: str = DROPPED) -> Reply:
        nothing = Reply({"role": "assistant", "content": ""}, finish_reason, Usage())
        return self._reply or self._for_client(self._round.so_far(finish_reason) if self._round else nothing)

    def unanswered_usage(self) -> list[Usage]:
        return self._round.unanswered_usage() if self._round else self._draft.call.discarded

    def total_usage(self, last: Usage) -> Usage:
        rounds = [*(reply.usage for reply in self._earlier), last]
        counts: dict[str, Any] = {each.name: sum(getattr(used, each.name) for used in rounds) for each in fields(Usage)}
        return replace(Usage(**counts), estimated=bool(counts["estimated"]))

    def _has_room(self) -> bool:
        return len(self._lookups) < MAX_LOOKUPS and self._room >= 2 * _MIN_ANSWER_TOKENS

    async def _answer_deferred(self) -> None:
        newest = (each for log in (self._draft.inputs.new, self._draft.inputs.recent) for each in reversed(log))
        called = next((each for each in newest if each.role not in RESULT_ROLES), None)
        deferred = called.body.get(PRIVATE_FIELD, {}).get(_DEFERRED) if called and makes_calls(called.body) else None
        if deferred and self._has_room():
            answers = await self._answers(deferred, self._room)
            text = "\n".join(f"{TOOL_NAME}({asked})\n{found}" for asked, found in zip(deferred, answers, strict=True))
            self._add([{"role": "user", "content": frame("lookups", text)}])

    async def _answer_round(self, said: Message) -> None:
        calls = calls_of(said)
        answers = await self._answers([call.arguments for call in calls], self._room - self._tokens([said]))
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": text}
            for call, text in zip(calls, answers, strict=True)
        ]
        self._add([said, *results])

    async def _answers(self, arguments: Sequence[str], room: int) -> list[str]:
        """One round takes at most half of `room`, which leaves some for the next."""
        count = min(len(arguments), MAX_LOOKUPS - len(self._lookups))
        tokens = min(max(room // 2 // count, _MIN_ANSWER_TOKENS), _MAX_ANSWER_TOKENS)
        found = [await self._reader.answer(each, tokens) for each in arguments[:count]]
        self._report(found)
        return [each.text for each in found] + [_NO_MORE] * (len(arguments) - count)

    def _add(self, messages: list[Message]) -> None:
        """Messages that cannot fit are left out, and use up the room, so that the model is asked without the tool."""
        self._room -= self._tokens(messages)
        if self._room >= 0:
            self._added += messages

    async def _next_draft(self, is_open: bool) -> Draft:
        """The prompt with the lookups after it. It is built again, smaller, only if they would not fit."""
        draft, counter = self._draft, self._draft.counter
        prompt, limit = draft.prompt, draft.prompt.budget.prompt
        params = draft.call.params if is_open else without_history_tool(draft.call.params)
        added, margin = self._added, 0
        while added:
            messages = prompt.messages + added
            tokens = prompt.tokens + self._tokens(added) if counter.additive else counter.prompt(messages, params)
            if tokens <= limit:
                break
            margin = max(tokens - prompt.tokens, margin + margin // 8 + 1)
            inputs = replace(draft.inputs, budget=replace(prompt.budget, prompt=limit - margin, spare=0))
            try:
                prompt = await offload_if_large(limit, partial(build, inputs, counter))
            except OverBudget:
                self._room, self._added = 0, []
                return await self._next_draft(is_open=False)
        else:
            messages, tokens = prompt.messages, prompt.tokens
        new_messages = draft.call.new_messages and draft.call.new_messages + len(added)
        call = replace(draft.call, messages=messages, prompt_tokens=tokens, params=params)
        return replace(draft, call=replace(call, part_ends=prompt.part_ends, new_messages=new_messages))

    def _for_client(self, last: Reply) -> Reply:
        """The last reply without its lookups, and with the text of those before it, as a stream has shown it."""
        replies = [*self._earlier, last]
        message = dict(last.message)
        for field in TEXT_FIELDS:
            if texts := [text for each in replies if isinstance(text := each.message.get(field), str) and text]:
                message[field] = SEPARATOR.join(texts)
        finish_reason = last.finish_reason
        if calls := message.pop("tool_calls", None):
            made = calls_of(last.message)
            if kept := [call for call, each in zip(calls, made, strict=False) if each.name != TOOL_NAME]:
                # Gemini signs only the first of parallel calls, and refuses a first call that has no signature.
                signed = {key: value for key, value in calls[0].items() if key == "extra_content"}
                message["tool_calls"] = [signed | kept[0], *kept[1:]]
                if deferred := [each.arguments for each in made if each.name == TOOL_NAME]:
                    message[PRIVATE_FIELD] = {_DEFERRED: deferred[:MAX_LOOKUPS]}
            else:
                message["content"] = message["content"] or ""
                finish_reason = "stop" if finish_reason == "tool_calls" else finish_reason
        logprobs = [token for each in replies for token in each.logprobs or ()]
        return Reply(message, finish_reason, last.usage, logprobs or None)

    def _report(self, found: Sequence[Lookup]) -> None:
        """The report holds no query, since that is text which an erase would have to reach."""
        self._lookups += [{"action": each.action, "quoted": list(each.quoted)} for each in found]
        rounds = [usage_view(reply.usage) for reply in self._earlier]
        self._draft.prompt.report["history_tool"] = {"lookups": self._lookups, "rounds": rounds}

    def _tokens(self, messages: Sequence[Message]) -> int:
        return sum(map(self._draft.counter.message, messages))
