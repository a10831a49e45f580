"""The response cache's entries, audits, verdicts and claims."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "cache_claims",
        sa.Column("key", ID, nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("cache_claims_pkey")),
    )
    op.create_table(
        "cache_verdicts",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("agreed", sa.Integer(), nullable=False),
        sa.Column("disagreed", sa.Integer(), nullable=False),
        sa.Column("undecided", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "day", name=op.f("cache_verdicts_pkey")),
    )
    op.create_table(
        "cache_audits",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("session_id", ID, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("entry_id", ID, nullable=False),
        sa.Column("asked", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["session_id"], ["sessions.id"], name=op.f("cache_audits_session_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("cache_audits_pkey")),
        info={"derived": True},
    )
    op.create_index(op.f("cache_audits_session_id_idx"), "cache_audits", ["session_id"])
    op.create_table(
        "cache_entries",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("session_id", ID, nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("id", ID, nullable=False),
        sa.Column("partition", ID, nullable=False),
        sa.Column("key", ID, nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("question", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("usage", sa.Text(), nullable=False),
        sa.Column("embedder", ID, nullable=True),
        sa.Column("question_terms", sa.LargeBinary(), nullable=True),
        sa.Column("answer_terms", sa.LargeBinary(), nullable=True),
        sa.Column("vector", sa.LargeBinary(), nullable=True),
        sa.Column("embedded_at", sa.Double(), nullable=True),
        sa.Column("hits", sa.BigInteger(), nullable=False),
        sa.Column("wrong", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["session_id"], ["sessions.id"], name=op.f("cache_entries_session_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("cache_entries_pkey")),
        info={"derived": True},
    )
    op.create_index(op.f("cache_entries_expires_at_idx"), "cache_entries", ["expires_at"])
    op.create_index(
        op.f("cache_entries_partition_embedder_embedded_at_id_idx"),
        "cache_entries",
        ["partition", "embedder", "embedded_at", "id"],
    )
    op.create_index(op.f("cache_entries_partition_key_idx"), "cache_entries", ["partition", "key"])
    op.create_index(op.f("cache_entries_session_id_idx"), "cache_entries", ["session_id"])
    op.create_index(op.f("cache_entries_tenant_id_idx"), "cache_entries", ["tenant", "id"])
