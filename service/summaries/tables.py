"""The table of summary drafts. Versions and chapters are core tables, since forking and erasing change them."""

from sqlalchemy import Column, PrimaryKeyConstraint

from service.storage.columns import Id, JsonText
from service.storage.schema import derived_table

summary_drafts = derived_table(
    "summary_drafts",
    Column("job", Id, nullable=False),
    Column("digest", Id, nullable=False),
    # Null where the model refused.
    Column("text", JsonText),
    PrimaryKeyConstraint("session_id", "job", "digest"),
)
