"""What the OpenAI routes keep beside the log."""

from sqlalchemy import Column, ForeignKeyConstraint, Index, Integer, PrimaryKeyConstraint, Table, Text
from sqlalchemy.schema import SchemaItem

from service.storage.columns import Id, JsonText
from service.storage.schema import derived_table, metadata


def _message_table(name: str, *items: SchemaItem) -> Table:
    """Rows that belong to one message, and are erased with it."""
    return Table(
        name,
        metadata,
        Column("tenant", Id, nullable=False),
        Column("session_id", Id, nullable=False),
        Column("seq", Integer, nullable=False),
        *items,
        PrimaryKeyConstraint("session_id", "seq"),
        ForeignKeyConstraint(["session_id", "seq"], ["messages.session_id", "messages.seq"], ondelete="CASCADE"),
    )


# Where a dialogue with this digest ends.
checkpoints = derived_table(
    "checkpoints",
    Column("digest", Id, nullable=False),
    Column("seq", Integer, nullable=False),
    # How many of the dialogue's replies were written here, rather than brought by the client.
    Column("depth", Integer, nullable=False),
    PrimaryKeyConstraint("session_id", "seq"),
    Index(None, "tenant", "digest", "session_id"),
)

# Under its reply's seq.
responses = _message_table(
    "responses",
    Column("nonce", Text, nullable=False),
    Column("first_seq", Integer, nullable=False),
    # The instructions that opened the input. Unlike `instructions`, they carry over to the next response.
    Column("system", JsonText),
    Column("record", JsonText, nullable=False),
)

# The ids that a conversation's items came with.
item_ids = _message_table(
    "item_ids", Column("item_id", Id, nullable=False), Index(None, "session_id", "item_id", unique=True)
)
