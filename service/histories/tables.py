"""The table of checkpoints, by which a resent history is recognised."""

from sqlalchemy import Column, Index, Integer, PrimaryKeyConstraint

from service.storage.columns import Id
from service.storage.schema import derived_table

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
