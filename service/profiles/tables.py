"""The tables of profile entries, and of how far each session has been read for them."""

from sqlalchemy import Boolean, Column, Double, ForeignKeyConstraint, Index, Integer, PrimaryKeyConstraint, Table, Text

from service.storage.columns import Id, JsonText, Moment
from service.storage.schema import metadata, session_table

entries = Table(
    "profile_entries",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", Id, nullable=False),
    Column("user", Id, nullable=False),
    Column("text", JsonText, nullable=False),
    Column("topic", Text, nullable=False),
    Column("said_at", Moment, nullable=False),
    Column("by_hand", Boolean, nullable=False),
    # The quoted message, which takes the entry with it when it is erased. Null for an entry that was added by hand.
    Column("session_id", Id),
    Column("seq", Integer),
    # No foreign key: an entry stays replaced when its replacement is erased.
    Column("replaced_by", Id),
    Column("priority", Integer, nullable=False),
    ForeignKeyConstraint(["session_id", "seq"], ["messages.session_id", "messages.seq"], ondelete="CASCADE"),
    Index(None, "tenant", "user", "priority", "said_at"),
    Index(None, "session_id", "seq"),
)

progress = session_table(
    "profile_progress",
    Column("user", Id, nullable=False),
    Column("last_seq", Integer, nullable=False),
    Column("read_through", Integer, nullable=False),
    Column("turns_read", Integer, nullable=False),
    Column("calls", Integer, nullable=False),
    # When the session will count as quiet, and whose key then pays. Null once that has been acted on.
    Column("quiet_at", Double, index=True),
    Column("key_id", Id, nullable=False),
    PrimaryKeyConstraint("session_id"),
    Index(None, "tenant", "user"),
)
