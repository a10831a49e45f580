"""The work of `longtalk import` and `export`."""

import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any, BinaryIO

from service.cli.client import connect
from service.cli.terminal import counted, inert, progress, tell
from service.conversation.errors import InvalidRequest, LongtalkError
from service.transcripts.dates import Dates
from service.transcripts.reading import read_transcripts
from service.transcripts.records import BadLine, Fields
from service.transcripts.spool import Spool
from service.transcripts.writing import WRITERS, transcripts

Report = Callable[[int, int | None], None]


def run_import(
    path: Path, overrides: Fields, dates: Dates, *, encoding: str | None, tenant: str | None, summarise: bool | None
) -> None:
    with closing(Spool(overrides)) as spool:
        try:
            with _seekable(path) as file, progress("Reading") as report:
                read_transcripts(BufferedReader(_Watched(file, report)), path.suffix.lower(), spool, dates, encoding)
        except InvalidRequest as error:
            raise _refused(path, error) from None
        with connect(tenant=tenant) as client, progress("Importing") as report:
            try:
                done = client.call("POST", "/v1/import", params={"summarise": summarise}, content=_sent(spool, report))
            except LongtalkError as error:
                raise _refused(path, error) if error.code == BadLine.code else error from None
            print(*done["sessions"], sep="\n", flush=True)
    for note, times in spool.notes.items():
        tell(note if times == 1 else f"{note} ({times:,} times)")
    tell(f"Imported {counted(done['messages'], 'message')} into {counted(len(done['sessions']), 'session')}.")
    backlog = f"{done['unsummarised_tokens']:,} tokens"
    if done["summaries_queued"]:
        tell(f"The worker will summarise {counted(done['summaries_queued'], 'session')} ({backlog}).")
    if done["summaries_put_off"]:
        tell(f"Summaries of {counted(done['summaries_put_off'], 'session')} ({backlog}) wait for each one's next turn.")


def run_export(which: dict[str, str | None], path: Path | None, format: str, tenant: str | None) -> None:
    seen: Counter[str] = Counter()

    def tallied(records: Iterable[Fields], report: Report) -> Iterator[Fields]:
        for record in records:
            seen.update(record.keys())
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


def _refused(path: Path, error: LongtalkError) -> InvalidRequest:
    name = "standard input" if str(path) == "-" else path
    return InvalidRequest(f"{name}: {error.message.rstrip('.')}. Nothing was imported.")


def _sent(spool: Spool, report: Report) -> Iterator[bytes]:
    done = 0
    for chunk in spool.chunks():
        yield chunk
        done += len(chunk)
        report(done, spool.size)


class _Watched(FileIO):
    """Reports how far it has been read."""

    def __init__(self, file: BinaryIO, report: Report) -> None:
        super().__init__(file.fileno(), closefd=False)
        self._report = report
        self._size = self.seek(0, 2)
        self.seek(0)

    def readinto(self, buffer: Any, /) -> int | None:
        self._report(self.tell(), self._size)
        return super().readinto(buffer)


@contextmanager
def _seekable(path: Path) -> Iterator[BinaryIO]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        if file.seekable():
            yield file
        else:
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(file, copy)
                copy.flush()
                yield copy


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    """A file is replaced only by a whole export, and only its owner can read it."""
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
