import io
from collections import Counter
from contextlib import closing
from pathlib import Path

import orjson

from service.transcripts.dates import Dates
from service.transcripts.options import ReadOptions
from service.transcripts.reader import read_transcripts, require_conversations
from service.transcripts.spool import Spool
from service.transcripts.writing import transcripts

SAMPLES = Path(__file__).with_name("samples")

SAID = [
    ("user", 'Where is order 48213, "the blue one"?'),
    ("assistant", "It left Shanghai today.\nExpect it on Friday."),
    ("user", "好的，谢谢！可以退货吗？"),
    ("assistant", "可以，七天内都可以。"),
]


def read(content, suffix="", *, encoding=None, notes=None, session_column=None, **dates):
    """The file's sessions, each with its `messages`."""
    with closing(Spool({})) as spool:
        raw = content.encode() if isinstance(content, str) else content
        read_transcripts(io.BytesIO(raw), suffix, spool, ReadOptions(Dates(**dates), encoding, session_column))
        require_conversations(spool)
        if notes is not None:
            notes.update(spool.notes + Counter(spool.skipped))
        records = map(orjson.loads, b"".join(spool.chunks()).splitlines())
        return [head | {"messages": list(messages)} for head, messages in transcripts(records)]


def said(session):
    return [(message["role"], message["content"]) for message in session["messages"]]
