"""`longtalk import`: reads a transcript file here, and sends it to the import route."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any, BinaryIO

from service.cli.client import connect
from service.cli.terminal import Report, counted, progress, tell
from service.conversation.errors import InvalidRequest, LongtalkError
from service.transcripts.options import ReadOptions
from service.transcripts.reader import read_transcripts, require_conversations, transcripts_among, within
from service.transcripts.records import BadLine, Fields
from service.transcripts.spool import Spool

_MAX_SKIPPED_SHOWN = 20


def run_import(
    paths: Sequence[Path], overrides: Fields, options: ReadOptions, *, tenant: str | None, summarise: bool | None
) -> None:
    given = ", ".join(map(_name, paths))
    with closing(Spool(overrides)) as spool:
        try:
            for path in paths:
                with within(_name(path), spool):
                    _read(path, spool, options)
            with nullcontext() if spool.skipped else within(given, spool):
                require_conversations(spool)
        except InvalidRequest as error:
            raise _refused(error.message) from None
        with connect(tenant=tenant) as client, progress("Importing") as report:
            try:
                done = client.call("POST", "/v1/import", params={"summarise": summarise}, content=_sent(spool, report))
            except LongtalkError as error:
                raise _refused(f"{given}: {error.message}") if error.code == BadLine.code else error from None
            print(*done["sessions"], sep="\n", flush=True)
    for skipped in spool.skipped[:_MAX_SKIPPED_SHOWN]:
        tell(f"Skipped {skipped}")
    if len(spool.skipped) > _MAX_SKIPPED_SHOWN:
        tell(f"Skipped {len(spool.skipped):,} conversations in all.")
    for note, times in spool.notes.items():
        tell(note if times == 1 else f"{note} ({times:,} times)")
    tell(f"Imported {counted(done['messages'], 'message')} into {counted(len(done['sessions']), 'session')}.")
    backlog = f"{done['unsummarised_tokens']:,} tokens"
    if done["summaries_queued"]:
        tell(f"The worker will summarise {counted(done['summaries_queued'], 'session')} ({backlog}).")
    if done["summaries_put_off"]:
        tell(f"Summaries of {counted(done['summaries_put_off'], 'session')} ({backlog}) wait for each one's next turn.")


def _read(path: Path, spool: Spool, options: ReadOptions) -> None:
    if path.is_dir():
        for name in transcripts_among(str(each.relative_to(path)) for each in path.rglob("*") if each.is_file()):
            with within(name, spool):
                _read(path / name, spool, options)
    else:
        with _seekable(path) as file, progress("Reading") as report:
            read_transcripts(BufferedReader(_ProgressFile(file, report)), path.suffix.lower(), spool, options)


def _name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def _refused(cause: str) -> InvalidRequest:
    return InvalidRequest(f"{cause.rstrip('.')}. Nothing was imported.")


def _sent(spool: Spool, report: Report) -> Iterator[bytes]:
    done = 0
    for chunk in spool.chunks():
        yield chunk
        done += len(chunk)
        report(done, spool.size)


class _ProgressFile(FileIO):
    """A file that reports how far it has been read."""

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
