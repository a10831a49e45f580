"""Ends a reply when the model grows unsure. Chunks go in, and those that the client may have come out. No I/O.

Nothing is ever taken back: text that a stop might drop is held until it is safe. So a stream, a plain answer and the
stored reply are the same text, however the network cut the chunks.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from service.conversation.options import EarlyStopOptions
from service.conversation.replies import Chunk
from service.early_stop.sentences import SentenceScanner

LOW_CONFIDENCE = "low_confidence"

LOOK_BACK = 8
"""Tokens. A stop this soon after a sentence's end goes back to it. More would make streams pause longer."""
LOOK_AHEAD = 8
"""Tokens that a later stop waits for its sentence to end."""
MAX_ESTIMATED_SAVING = 100
"""Tokens. A cap on the guessed saving, so that reported savings err low."""

_UNKNOWN_LOGPROB = -9999  # What OpenAI sends for a token whose probability it does not give.
_TOOL_FIELDS = frozenset({"tool_calls", "function_call"})
# OpenAI's audio, and the ways in which vLLM and llama.cpp constrain output.
_FORMAT_PARAMS = (
    "audio",
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_grammar",
    "grammar",
    "json_schema",
)


def why_unstoppable(params: Mapping[str, Any]) -> str | None:
    """Why a call with these parameters must run to its end. A tool call can follow any amount of text."""
    if (params.get("tools") or params.get("functions")) and params.get("tool_choice") != "none":
        return "tools"
    if params.get("response_format") not in (None, {"type": "text"}) or any(map(params.get, _FORMAT_PARAMS)):
        return "structured_output"
    return None


def estimate_saving(written: int, room: int) -> int:
    """What a stop is thought to have saved. Nobody sees the rest of the reply, so it is taken as half done."""
    return max(0, min(written, MAX_ESTIMATED_SAVING, room - written))


class EarlyStop:
    """A filter over one reply's chunks."""

    def __init__(self, options: EarlyStopOptions) -> None:
        self.stopped = False
        self.saw_logprobs = False
        self.tokens = 0
        """Those read so far, which the provider bills whether or not they are passed on."""
        self.finish_reason: str | None = None
        """The provider's own, held back since a stop may yet replace it."""
        self._options = options
        self._floor = math.log(options.threshold)
        self._scanner = SentenceScanner()
        self._held: deque[Chunk] = deque()
        self._released = 0
        self._calls_tool = False
        self._unsure = 0
        self._sentence_began = -LOOK_BACK
        """The tokens before the newest sentence, if they are enough for a reply."""
        self._deadline: int | None = None
        """Set once a stop is due, while it waits for a sentence's end."""
        self._word_end: int | None = None
        """Where to cut if none comes."""

    def feed(self, chunks: list[Chunk]) -> list[Chunk]:
        """The chunks that may go to the client. Once `stopped`, the last has the finish reason; feed no more."""
        passed: list[Chunk] = []
        for chunk in chunks:
            self.finish_reason = chunk.finish_reason or self.finish_reason
            for token in _by_token(chunk):
                self._held.append(token)
                if (cut := self._read(token)) is not None:
                    return passed + self._stop(cut)
                passed += self._release(self._safe_until())
        return passed

    def rest(self) -> list[Chunk]:
        """The last chunks, once the stream has ended. A stop that was due is still made."""
        scanner = self._scanner
        if self._deadline is None or self._calls_tool or not scanner.text_end:
            return [*self._release(scanner.length), Chunk({}, None, self.finish_reason)]
        end = scanner.text_end
        scanner.read(" A")  # A sentence's end shows only once text follows it.
        return self._stop(end if scanner.sentence_end == end else self._word_end or end)

    def _stop(self, cut: int) -> list[Chunk]:
        self.stopped = True
        return [*self._release(cut), *self._split_token(cut), Chunk({}, None, LOW_CONFIDENCE)]

    def _read(self, token: Chunk) -> int | None:
        """The offset at which to cut, if this token ends the reply."""
        delta, scanner = token.delta, self._scanner
        text = delta.get("content") or ""
        self._calls_tool = self._calls_tool or not _TOOL_FIELDS.isdisjoint(delta)
        is_thought = not text and any(value for field, value in delta.items() if field != "role")
        if is_thought or not (text or token.logprobs):
            return None
        sentence_end = scanner.sentence_end
        scanner.read(text)
        ended_sentence = scanner.sentence_end > sentence_end
        if ended_sentence and self.tokens >= self._options.min_tokens:
            self._sentence_began = self.tokens
        self.tokens += len(token.logprobs or ()) or 1
        self._count_unsure(token)

        if self._calls_tool or scanner.protected:
            self._unsure, self._sentence_began, self._deadline, self._word_end = 0, -LOOK_BACK, None, None
        elif self._deadline is not None:
            if self._word_end is None and scanner.word_end >= self._released:
                self._word_end = scanner.word_end
            if ended_sentence:
                return scanner.sentence_end
            if self.tokens >= self._deadline and scanner.text_end:
                return self._word_end or scanner.text_end
        elif self._unsure >= self._options.patience and self.tokens >= self._options.min_tokens:
            if self._may_go_back():
                return scanner.sentence_end
            self._deadline = self.tokens + LOOK_AHEAD
        return None

    def _count_unsure(self, token: Chunk) -> None:
        for each in token.logprobs or ():
            if each["logprob"] > _UNKNOWN_LOGPROB:
                self.saw_logprobs = True
                self._unsure = self._unsure + 1 if each["logprob"] < self._floor else 0

    def _may_go_back(self) -> bool:
        return self.tokens - self._sentence_began <= LOOK_BACK and self._scanner.sentence_end >= self._released

    def _safe_until(self) -> int:
        scanner = self._scanner
        if self._calls_tool or not self.saw_logprobs:
            return scanner.length
        if self._deadline is not None:
            return scanner.text_end if self.tokens + LOOK_AHEAD == self._deadline else self._released
        return scanner.sentence_end if self._may_go_back() else scanner.text_end

    def _release(self, offset: int) -> list[Chunk]:
        """The held chunks that end by `offset`."""
        held, passed = self._held, []
        while held and (end := self._released + len(held[0].delta.get("content") or "")) <= offset:
            self._released = end
            passed.append(held.popleft())
        return passed

    def _split_token(self, cut: int) -> list[Chunk]:
        """The start of the next held token up to `cut`: one token can end a sentence and begin another."""
        if cut <= self._released:
            return []
        token = self._held[0]
        return [Chunk({"content": token.delta["content"][: cut - self._released]}, token.logprobs)]


def _by_token(chunk: Chunk) -> Iterator[Chunk]:
    """The chunk as one chunk for each token, where its tokens spell its text, without its finish reason."""
    logprobs = chunk.logprobs or []
    texts = [str(each.get("token")) for each in logprobs] if len(logprobs) > 1 else None
    if texts is None or "".join(texts) != chunk.delta.get("content"):
        yield Chunk(chunk.delta, chunk.logprobs, None, chunk.usage) if chunk.finish_reason else chunk
        return
    others = {field: value for field, value in chunk.delta.items() if field != "content"}
    if others:
        yield Chunk(others)
    yield from (Chunk({"content": text}, [logprob]) for text, logprob in zip(texts, logprobs, strict=True))
    if chunk.usage:
        yield Chunk({}, usage=chunk.usage)
