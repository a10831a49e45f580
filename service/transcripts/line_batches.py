"""Cuts an import's body into batches of whole lines, each a short transaction's worth."""

from collections.abc import AsyncIterator

from service.conversation.errors import TooLarge

_BATCH_BYTES = 128 * 1024


class LineBatches:
    def __init__(self, body: AsyncIterator[bytes], longest_line: int) -> None:
        self.ended = False
        self._body = body
        self._longest_line = longest_line
        self._line_bytes = 0
        """Of the line that has not ended yet."""
        self._rest = b""

    async def next_batch(self) -> AsyncIterator[bytes]:
        """One batch in pieces, as they arrive, so that a long line is not held here. Its last line break is dropped."""
        size = len(self._rest)
        yield self._rest
        async for chunk in self._body:
            self._check_lines(chunk)
            size += len(chunk)
            if size >= _BATCH_BYTES and b"\n" in chunk:
                last, _, self._rest = chunk.rpartition(b"\n")
                yield last
                return
            yield chunk
        self.ended = True

    def _check_lines(self, chunk: bytes) -> None:
        lengths = [len(line) for line in chunk.split(b"\n")]
        lengths[0] += self._line_bytes
        self._line_bytes = lengths[-1]
        if max(lengths) > self._longest_line:
            raise TooLarge(f"A message is larger than {self._longest_line} bytes (LONGTALK_MAX_BODY_BYTES).")
