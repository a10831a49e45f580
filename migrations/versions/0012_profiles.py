"""Users' profiles, how far each session has been read for them, and which of a user's sessions changed last."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def _row_for_each_session(name: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("tenant", ID, nullable=False),
        sa.Column("session_id", ID, nullable=False),
        sa.Column("user", ID, nullable=False),
        *columns,
        sa.ForeignKeyConstraint(
            ["session_id"], ["sessions.id"], name=op.f(f"{name}_session_id_fkey"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("session_id", name=op.f(f"{name}_pkey")),
    )


def _index(table: str, *columns: str) -> None:
    op.create_index(op.f(f"{table}_{'_'.join(columns)}_idx"), table, columns)


def upgrade() -> None:
    op.create_table(
        "profile_entries",
        sa.Column("id", ID, nullable=False),
        sa.Column("tenant", ID, nullable=False),
        sa.Column("user", ID, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("said_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("by_hand", sa.Boolean(), nullable=False),
        sa.Column("session_id", ID, nullable=True),
        sa.Column("seq", sa.Integer(), nullable=True),
        sa.Column("replaced_by", ID, nullable=True),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["session_id", "seq"],
            ["messages.session_id", "messages.seq"],
            name=op.f("profile_entries_session_id_fkey"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("profile_entries_pkey")),
    )
    _index("profile_entries", "tenant", "user", "priority", "said_at")
    _index("profile_entries", "session_id", "seq")
    _row_for_each_session(
        "profile_progress",
        *(
            sa.Column(name, sa.Integer(), nullable=False)
            for name in ("last_seq", "read_through", "turns_read", "calls")
        ),
        sa.Column("quiet_at", sa.Double(), nullable=True),
        sa.Column("key_id", ID, nullable=False),
    )
    _index("profile_progress", "quiet_at")
    _index("profile_progress", "tenant", "user")
    _row_for_each_session(
        "user_activity",
        sa.Column("noted_at", sa.Double(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
    )
    _index("user_activity", "tenant", "user", "changed_at")
