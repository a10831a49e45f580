"""An index by which the cache finds the answers that were marked wrong for a question."""

from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_index(op.f("cache_entries_key_wrong_idx"), "cache_entries", ["key", "wrong"])
