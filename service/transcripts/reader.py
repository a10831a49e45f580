"""Reads a file of any format into a spool. Nothing reaches the service before the whole file has passed."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO

from charset_normalizer import from_bytes

from service.conversation.errors import InvalidRequest
from service.transcripts.csv_files import read_table
from service.transcripts.json_files import read_json
from service.transcripts.options import ReadOptions
from service.transcripts.source import Source
from service.transcripts.spool import Spool

_JSON_LINES = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_TABLE_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "gb2312", "gb18030", "cp1252"]
_SAMPLE_BYTES = 2**21
"""How much of a file its encoding is told from."""
_ZIP = b"PK\x03\x04"
_WORKBOOK = "This is an Excel workbook. Save the sheet as CSV."
_PACKED = {
    b"\xd0\xcf\x11\xe0": _WORKBOOK,
    b"\x1f\x8b": "This file is compressed. Unpack it, or pipe it: gunzip -c FILE | longtalk import -",
}
_APP_EXPORT = re.compile(r"conversations(-\d+)?\.json")


def transcripts_among(names: Iterable[str]) -> list[str]:
    """The files of a folder or archive to import: an app's conversations if they are there, or else all that may be."""
    paths = {name: PurePath(name) for name in sorted(names)}
    paths = {name: path for name, path in paths.items() if not any(part.startswith((".", "__")) for part in path.parts)}
    found = [name for name, path in paths.items() if _APP_EXPORT.fullmatch(path.name)]
    found = found or [name for name, path in paths.items() if path.suffix.lower() in (".json", *_JSON_LINES, *_TABLES)]
    if not found:
        raise InvalidRequest("It holds no .json, .jsonl or .csv file.")
    return found


@contextmanager
def within(name: str, spool: Spool) -> Iterator[None]:
    """Put a file's name before the errors and skipped conversations of the block."""
    before = len(spool.skipped)
    try:
        yield
    except InvalidRequest as error:
        raise InvalidRequest(f"{name}: {error.message}") from None
    spool.skipped[before:] = [f"{name}: {each}" for each in spool.skipped[before:]]


def read_transcripts(file: IO[bytes], suffix: str, spool: Spool, options: ReadOptions) -> None:
    """Read a transcript, or a ZIP archive of them. `file` must be seekable."""
    is_archive = file.read(len(_ZIP)) == _ZIP
    file.seek(0)
    if not is_archive:
        return _read_file(file, suffix, spool, options)
    try:
        with zipfile.ZipFile(file) as archive:
            if "[Content_Types].xml" in archive.namelist():
                raise InvalidRequest(_WORKBOOK)
            for name in transcripts_among(archive.namelist()):
                with within(name, spool), archive.open(name) as member:
                    _read_file(member, PurePath(name).suffix.lower(), spool, options)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InvalidRequest(f"This ZIP archive or Excel workbook cannot be read ({error}).") from None


def require_conversations(spool: Spool) -> None:
    if not spool.sessions:
        raise InvalidRequest(next(iter(spool.skipped), "There is no conversation in it."))


def _read_file(file: IO[bytes], suffix: str, spool: Spool, options: ReadOptions) -> None:
    sample = _whole_lines(file)
    if not sample.strip():
        raise InvalidRequest("The file is empty.")
    for signature, advice in _PACKED.items():
        if sample.startswith(signature):
            raise InvalidRequest(advice)
    json_encoding = json.detect_encoding(sample)
    opens_as_json = sample.decode(json_encoding, "ignore").lstrip().startswith(("{", "["))
    if suffix in (".json", *_JSON_LINES) or (opens_as_json and suffix not in _TABLES):
        read_json(Source(file, options.encoding or json_encoding), spool, options, one_a_line=suffix in _JSON_LINES)
    else:
        read_table(Source(file, options.encoding or _table_encoding(sample, spool)), spool, options)


def _whole_lines(file: IO[bytes]) -> bytes:
    """The file's start, ending on a whole character: in UTF-16 a zero byte follows the newline."""
    sample = file.read(_SAMPLE_BYTES) + file.readline()
    sample += b"\0" if file.read(1) == b"\0" else b""
    file.seek(0, io.SEEK_SET)
    return sample


def _table_encoding(sample: bytes, spool: Spool) -> str:
    # Chat holds code and symbols, so no reading is thrown out for looking odd.
    readings = from_bytes(sample, cp_isolation=_TABLE_ENCODINGS, threshold=100, preemptive_behaviour=False)
    encoding = readings[0].encoding if readings else "utf_8"
    if not encoding.startswith("utf"):
        # English with a little Chinese scores best as Western text, which hardly ever fits GBK's everyday part.
        if any("gb2312" in reading.could_be_from_charset for reading in readings):
            encoding = "gb18030"
        spool.note(f"Read as {encoding}. If that is wrong, import again with --encoding.")
    return encoding
