"""`longtalk export`: writes what the export route streams, in the format asked for."""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from service.cli.client import connect
from service.cli.terminal import Report, counted, inert, progress, tell
from service.conversation.errors import InvalidRequest
from service.transcripts.records import Fields
from service.transcripts.writing import WRITERS, transcripts


def run_export(which: dict[str, str | None], path: Path | None, format: str, tenant: str | None) -> None:
    seen: Counter[str] = Counter()

    def tallied(records: Iterable[Fields], report: Report) -> Iterator[Fields]:
        for record in records:
            seen["message" if "message" in record else "session"] += 1
            report(seen["message"], None)
            yield record

    with (
        connect(tenant=tenant) as client,
        client.stream("GET", "/v1/export", params=which) as response,
        _output(path) as output,
    ):
        on_screen = output.isatty()
        with progress("Exporting", shown=not on_screen) as report:
            for piece in WRITERS[format](transcripts(tallied(map(client.parse, client.lines(response)), report))):
                output.write((inert(piece) if on_screen else piece).encode())
        output.flush()
    tell(f"Exported {counted(seen['message'], 'message')} of {counted(seen['session'], 'session')}.")


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    """The stream to write to. A file is replaced only by a whole export, and only its owner can read it."""
    if path is None or str(path) == "-":
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    else:
        path = path.resolve()
        if not path.parent.is_dir():
            raise InvalidRequest(f"There is no folder {path.parent}.")
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.", suffix=".part")
        try:
            with open(handle, "wb") as file:
                yield file
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
