"""The table that lets an erase follow a message into its copies."""

from sqlalchemy import Column, Index, Integer

from service.storage.columns import Id
from service.storage.schema import message_table

# A message that was copied from another, which a client named by its id.
copies = message_table(
    "message_copies",
    Column("source_id", Id, nullable=False),
    Column("source_seq", Integer, nullable=False),
    Index(None, "source_id", "source_seq"),
)
