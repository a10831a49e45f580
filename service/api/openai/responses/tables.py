"""The tables of stored and background responses, and of conversations' item ids."""

from sqlalchemy import Column, Index, Integer, Table, Text

from service.storage.columns import Id, JsonText, Moment
from service.storage.schema import message_table, metadata

# Under its reply's seq.
responses = message_table(
    "responses",
    Column("nonce", Text, nullable=False),
    Column("first_seq", Integer, nullable=False),
    # The instructions that opened the input. Unlike `instructions`, they carry over to the next response.
    Column("system", JsonText, info={"carried": True}),
    Column("record", JsonText, nullable=False),
)

# What is known of a background response before its turn commits, or if it never does. It holds no text.
background_responses = Table(
    "background_responses",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", Id, nullable=False),
    Column("session_id", Id, nullable=False),
    Column("seq", Integer, nullable=False),
    Column("stream_id", Text, nullable=False),
    # A digest of the request and its Idempotency-Key.
    Column("request_key", Id, index=True),
    Column("model", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("error", JsonText),
    Column("created_at", Moment, nullable=False, index=True),
)

# The ids that a conversation's items came with.
item_ids = message_table(
    "item_ids", Column("item_id", Id, nullable=False), Index(None, "session_id", "item_id", unique=True)
)
