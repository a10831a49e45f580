"""The input tokens that providers wrote to their prefix caches."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("usage", sa.Column("cache_write_tokens", sa.BigInteger(), nullable=False, server_default="0"))
