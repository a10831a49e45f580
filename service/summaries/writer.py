"""The model calls of a summary job: text in, a checked summary of bounded length out.

A first attempt fails on any unusable reply. A retry looks for the cause: it divides a refused dialogue until it has
found the messages that the model will not read, and goes on without them.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property, partial

from service.concurrency.offload import offload_if_large
from service.conversation.errors import InvalidRequest, Misconfigured, OverBudget, UpstreamTimeout
from service.conversation.messages import Message
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.model import Model
from service.search.splitting import size_of, split
from service.summaries import quality
from service.summaries.dialogue import Line, divide
from service.summaries.drafts import Drafts
from service.summaries.prompts import MOST_REPEATED, Task, material, prompt_for
from service.usage.model_calls import ModelCalls
from service.usage.own_replies import UnusableReply, answer_of

SHORTEST = 24
"""Tokens. The model is never asked for less, nor given less to read."""
LONGEST_READ = 16_000
"""Tokens of dialogue in one call. Models lose detail in longer input, whatever their window."""
_FILL = 1 / (1 + MOST_REPEATED)
"""The part of a call's room that a batch is planned to fill. The rest is for the user's words, which are repeated."""
_LONG_REPLY = 100
"""Tokens. Refusals are shorter."""
_PARTS = 4
"""A refused dialogue is divided in this many: one message in 300 is found in five refusals."""
_MOST_REFUSALS = 20
"""In one batch: enough to find four such messages. After that a refused part is left out whole."""
_HARMLESS = "My order 48213 has not arrived. Please send another to 12 Harbour Street, Leeds, before Friday."

_Refused = (UnusableReply, InvalidRequest)


class SummaryWriter:
    """Writes and merges chapters for one job.

    `earlier` is the session's summary so far. `proven` holds the models that have been seen to write a rich summary,
    whose replies are held to that standard.
    """

    def __init__(
        self,
        settings: Settings,
        calls: ModelCalls,
        drafts: Drafts,
        model: Model,
        *,
        earlier: str,
        proven: set[str],
        is_retry: bool,
    ) -> None:
        self._settings = settings
        self._calls = calls
        self._drafts = drafts
        self._model = model
        self._earlier = earlier
        self._proven = proven
        self._is_retry = is_retry
        self._refusals = 0

    @cached_property
    def _earlier_terms(self) -> set[int]:
        return quality.terms(self._earlier)

    @property
    def _session(self) -> Session:
        return self._drafts.session

    @property
    def longest(self) -> int:
        """The most tokens of a summary that leave room in the model's window to read as well."""
        return self._model.window // 6

    def room(self, task: Task) -> int:
        """Tokens of dialogue that one call can read, beside a previous summary of the task's length."""
        room = int(_FILL * (self._room_beside(replace(task, previous="")) - task.length))
        if room < SHORTEST:
            raise Misconfigured(
                f"The window of {self._model.name} ({self._model.window} tokens) leaves no room to summarise. "
                "Set LONGTALK_SUMMARY_MODEL to a larger model."
            )
        # Rounded, so that a retry cuts the same batches and finds their drafts, though the counter has learnt since.
        return min(room - room % (1 << room.bit_length() - 3), LONGEST_READ)

    async def read(self, task: Task, lines: Sequence[Line]) -> tuple[str, list[tuple[int, int]]]:
        """The summary with these lines added, and the ranges of seqs that had to be left out of it."""
        self._refusals = 0
        left_out: list[tuple[int, int]] = []
        return await self._read(task, lines, left_out), left_out

    async def merge(self, task: Task, lines: Sequence[Line]) -> str | None:
        """One summary from several. None if the model will not write it."""
        self._refusals = 0
        try:
            return await self._read(replace(task, is_merge=True), lines, None)
        except _Refused:
            if not self._refusals:
                raise
            return None

    async def _read(self, task: Task, lines: Sequence[Line], left_out: list[tuple[int, int]] | None) -> str:
        """The summary with these lines added. Refused ranges go into `left_out`; if that is None, a refusal raises."""
        text = material(task, lines)
        room = max(min(self._room_beside(task), int(LONGEST_READ / _FILL)), SHORTEST)
        tokens = size_of(text)  # No token is shorter than a byte, so most texts are seen to fit without counting.
        if tokens > room:
            tokens = await offload_if_large(tokens, lambda: self._model.counter.text(text))
        parts = divide(lines, tokens // room + 2) if tokens > room else []
        if len(parts) < 2:
            try:
                return await self._write(task, text)
            except UpstreamTimeout:
                if not self._is_retry or len(lines) == 1 or self._refusals:
                    raise
                self._refusals += 1
            except _Refused as refusal:
                if not self._is_retry or isinstance(refusal, OverBudget):
                    raise
                if not self._refusals:
                    await self._check_model(task, refusal)
                self._refusals += 1
                if not isinstance(refusal, _RefusedBefore):
                    await self._drafts.save(self._draft_key(task, text), None)
                if left_out is None:
                    raise
                if len(lines) == 1 or self._refusals > _MOST_REFUSALS:
                    left_out.append((lines[0].seq, lines[-1].seq))
                    return task.previous
            parts = divide(lines, _PARTS)
        for part in parts:
            task = replace(task, previous=await self._read(task, part, left_out))
        return task.previous

    async def _check_model(self, task: Task, refusal: Exception) -> None:
        """Raises unless the model summarises other text. If it refuses everything, no message is to blame."""
        sample = self._model.counter.clip(self._earlier, task.length) if len(self._earlier_terms) > 1 else _HARMLESS
        bare = Task(task.length)
        text = material(bare, [Line(0, date.today(), "user", sample)])
        reply = await self._ask(bare, text)
        if isinstance(refusal, _Lossy):
            self._check_reply(bare, text, reply)

    async def _write(self, task: Task, text: str) -> str:
        if draft := await self._drafts.find(self._draft_key(task, text)):
            if draft.text is None:
                raise _RefusedBefore("The summary model has refused this text before.")
            return draft.text
        reply = await self._ask(task, text)
        await offload_if_large(len(text) + len(self._earlier), partial(self._check_reply, task, text, reply))
        reply = self._shortened(reply, task.length)
        await self._drafts.save(self._draft_key(task, text), reply)
        return reply

    async def _ask(self, task: Task, text: str) -> str:
        profile = self._model.profile
        # A small model that rambles to its cap does so again on the same input, so a retry varies it.
        varied = self._is_retry or profile.summary_temperature is None
        params = {} if varied else {"temperature": profile.summary_temperature}
        cap = None if profile.reasoning else self._reply_room(task)
        prompt = self._prompt(task, text)
        return answer_of(await self._calls.complete(self._session, "summary", self._model, prompt, params, cap))

    def _check_reply(self, task: Task, text: str, reply: str) -> None:
        is_suspect = quality.opens_like_refusal(reply)
        standard = quality.RICH if is_suspect or self._model.name in self._proven else len(self._earlier_terms)
        long_from = min(_LONG_REPLY, max(task.length // 2, 2 * SHORTEST))
        is_long = not is_suspect and self._model.counter.text(reply) >= long_from
        replaced, read = (f"{task.previous}\n{text}", "") if task.is_merge else (task.previous, text)
        if quality.loses_too_much(
            reply, replaced=replaced, read=read, earlier=self._earlier, standard=standard, is_long=is_long
        ):
            raise _Lossy("The summary model's reply kept next to nothing of what it was given, as a refusal does.")
        if standard < quality.RICH <= len(quality.terms(reply) & quality.terms(text)):
            self._proven.add(self._model.name)

    def _shortened(self, reply: str, length: int) -> str:
        """A reply that overran its length ends at its last whole sentence or line that fits."""
        start = self._model.counter.clip(reply, length)
        return reply if start == reply else reply[: split(reply, size_of(start))[0][1]].strip()

    def _draft_key(self, task: Task, text: str) -> tuple[str, ...]:
        """What decides a reply. The length is not part of it, since the share wavers from turn to turn."""
        return self._model.name, self._settings.summary_prompt, task.previous, task.correction, text

    def _reply_room(self, task: Task) -> int:
        """Models overshoot the length that they are asked for, and a reply that is cut by its cap is wasted."""
        return min(2 * task.length + 200, self._model.window // 3)

    def _room_beside(self, task: Task) -> int:
        model = self._model
        limit = min(model.window - self._reply_room(task), model.profile.max_input_tokens or model.window)
        return limit - model.counter.prompt(self._prompt(task, ""), {})

    def _prompt(self, task: Task, text: str) -> list[Message]:
        return prompt_for(self._settings.summary_prompt, task, text, is_retry=self._is_retry)


class _RefusedBefore(UnusableReply):
    """A refusal that an earlier attempt met."""


class _Lossy(UnusableReply):
    """A reply that is well formed, but is no summary."""
