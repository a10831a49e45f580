"""Summaries become rows of chapters. Each stored version becomes one chapter, so that no text is lost."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# A rolling version was written from the one before it, and so from the newest correction since the last rebuild.
_VERSIONS_AS_CHAPTERS = """
    INSERT INTO summary_chapters (tenant, session_id, id, after_seq, through_seq, text, tokens, covered_tokens, as_of,
                                  by_hand, sources, corrections, left_out, created_at)
    SELECT tenant, session_id, 'v' || version, 0, through_seq, text, tokens, covered_tokens, as_of, source = 'manual',
           CASE WHEN source = 'rolling' AND previous IS NOT NULL THEN '["v' || previous || '"]' ELSE '[]' END,
           CASE WHEN source = 'rolling' AND corrected = restarted THEN '["v' || corrected || '"]' ELSE '[]' END,
           '[]', created_at
    FROM (
        SELECT summaries.*, lag(version) OVER so_far AS previous,
               max(CASE WHEN source = 'manual' THEN version END) OVER so_far AS corrected,
               max(CASE WHEN source <> 'rolling' THEN version END) OVER so_far AS restarted
        FROM summaries WINDOW so_far AS (PARTITION BY session_id ORDER BY version)
    ) AS versions
"""


def _session_table(name: str, *columns: sa.schema.SchemaItem, key: tuple[str, ...]) -> None:
    op.create_table(
        name,
        sa.Column("tenant", ID, nullable=False),
        sa.Column("session_id", ID, nullable=False),
        *columns,
        sa.ForeignKeyConstraint(
            ["session_id"], ["sessions.id"], name=op.f(f"{name}_session_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("session_id", *key, name=op.f(f"{name}_pkey")),
    )


def upgrade() -> None:
    _session_table(
        "summary_chapters",
        sa.Column("id", ID, nullable=False),
        sa.Column("after_seq", sa.Integer(), nullable=False),
        sa.Column("through_seq", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("covered_tokens", sa.BigInteger(), nullable=False),
        sa.Column("as_of", sa.DateTime(timezone=True), nullable=False),
        sa.Column("by_hand", sa.Boolean(), nullable=False),
        sa.Column("sources", sa.Text(), nullable=False),
        sa.Column("corrections", sa.Text(), nullable=False),
        sa.Column("left_out", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        key=("id",),
    )
    _session_table(
        "summary_drafts",
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("job", ID, nullable=False),
        sa.Column("digest", ID, nullable=False),
        sa.Column("text", sa.Text(), nullable=True),
        key=("job", "digest"),
    )
    op.execute(_VERSIONS_AS_CHAPTERS)
    op.alter_column("summaries", "text", new_column_name="chapters")
    op.execute("""UPDATE summaries SET chapters = '["v' || version || '"]'""")
    op.drop_column("summaries", "tokens")
    op.drop_column("summaries", "as_of")
