"""Reads a transcript file of any format into a spool. Nothing reaches the service before the whole file has passed."""

import io
import json
from typing import BinaryIO

from charset_normalizer import from_bytes

from service.conversation.errors import InvalidRequest
from service.transcripts.csv_files import read_table
from service.transcripts.dates import Dates
from service.transcripts.json_files import read_json
from service.transcripts.source import Source
from service.transcripts.spool import Spool

_JSON_LINES = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_TABLE_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "gb2312", "gb18030", "cp1252"]
_SAMPLE_BYTES = 2**21
_PACKED = {
    b"PK\x03\x04": "This is a ZIP archive or an Excel workbook. Unpack it, or save the sheet as CSV.",
    b"\xd0\xcf\x11\xe0": "This is an Excel workbook. Save the sheet as CSV.",
    b"\x1f\x8b": "This file is compressed. Unpack it, or pipe it: gunzip -c FILE | longtalk import -",
}


def read_transcripts(file: BinaryIO, suffix: str, spool: Spool, dates: Dates, encoding: str | None = None) -> None:
    """`file` must be seekable."""
    sample = _whole_lines(file)
    if not sample.strip():
        raise InvalidRequest("The file is empty.")
    for signature, advice in _PACKED.items():
        if sample.startswith(signature):
            raise InvalidRequest(advice)
    json_encoding = json.detect_encoding(sample)
    opens_as_json = sample.decode(json_encoding, "ignore").lstrip().startswith(("{", "["))
    if suffix in (".json", *_JSON_LINES) or (opens_as_json and suffix not in _TABLES):
        read_json(Source(file, encoding or json_encoding), spool, dates, one_a_line=suffix in _JSON_LINES)
    else:
        read_table(Source(file, encoding or _table_encoding(sample, spool)), spool, dates)
    if not spool.sessions:
        raise InvalidRequest("The file holds no conversation.")


def _whole_lines(file: BinaryIO) -> bytes:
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
