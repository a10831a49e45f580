"""The copies of messages, which an erase must follow."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "message_copies",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("session_id", ID, nullable=False),
        sa.Column("seq", sa.Integer(), nullable=False),
        sa.Column("source_id", ID, nullable=False),
        sa.Column("source_seq", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["session_id", "seq"],
            ["messages.session_id", "messages.seq"],
            name=op.f("message_copies_session_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("session_id", "seq", name=op.f("message_copies_pkey")),
    )
    op.create_index(op.f("message_copies_source_id_source_seq_idx"), "message_copies", ["source_id", "source_seq"])
    # Erased sessions that a fork shares messages with had kept their responses' instructions and metadata.
    op.execute("DELETE FROM responses WHERE session_id IN (SELECT id FROM sessions WHERE deleted)")
