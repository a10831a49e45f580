"""What the worker stores so that a cold replica can search at once."""

from sqlalchemy import Column, Integer, LargeBinary, PrimaryKeyConstraint

from service.storage.columns import Id
from service.storage.schema import derived_table

# A row covers the messages that its session wrote itself with `after_seq < seq <= through_seq`.
segments = derived_table(
    "recall_segments",
    # Terms, or one model's vectors; with the format of either.
    Column("kind", Id, nullable=False),
    Column("through_seq", Integer, nullable=False),
    Column("after_seq", Integer, nullable=False),
    Column("passages_before", Integer, nullable=False),
    Column("passages", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
    PrimaryKeyConstraint("session_id", "kind", "through_seq"),
)
