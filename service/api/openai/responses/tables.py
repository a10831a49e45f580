"""The tables of stored responses and of conversations' item ids."""

from sqlalchemy import Column, Index, Integer, Text

from service.storage.columns import Id, JsonText
from service.storage.schema import message_table

# Under its reply's seq.
responses = message_table(
    "responses",
    Column("nonce", Text, nullable=False),
    Column("first_seq", Integer, nullable=False),
    # The instructions that opened the input. Unlike `instructions`, they carry over to the next response.
    Column("system", JsonText, info={"carried": True}),
    Column("record", JsonText, nullable=False),
)

# The ids that a conversation's items came with.
item_ids = message_table(
    "item_ids", Column("item_id", Id, nullable=False), Index(None, "session_id", "item_id", unique=True)
)
