"""The table of checkpoints, by which a resent history is recognised."""

from sqlalchemy import Boolean, Column, Index, Integer, PrimaryKeyConstraint

from service.storage.columns import Id
from service.storage.schema import derived_table

# One row for each reply of a resent history. It holds digests, and no text.
checkpoints = derived_table(
    "checkpoints",
    Column("seq", Integer, nullable=False),
    # Of the dialogue through the reply.
    Column("digest", Id, nullable=False),
    # Of the request that the reply answers: its dialogue, the part from the reply before, and its system prompt.
    Column("before", Id),
    Column("step", Id),
    Column("system", Id),
    # Characters of the dialogue's replies that were written here, rather than brought by the client.
    Column("written", Integer, nullable=False),
    # Whether the session holds text that `digest` leaves out, such as reasoning.
    Column("unseen", Boolean, nullable=False, server_default="1"),
    PrimaryKeyConstraint("session_id", "seq"),
    Index(None, "tenant", "digest", "session_id"),
    Index(None, "tenant", "step"),
)
checkpoints.info["through"] = "seq"
