"""A session's title, external id and pause; the user of each usage row; the secrets that sign user tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("sessions", sa.Column("title", sa.Text()))
    op.add_column("sessions", sa.Column("external_id", ID))
    op.add_column("sessions", sa.Column("paused", sa.Boolean(), nullable=False, server_default="0"))
    is_set = sa.text('"external_id" IS NOT NULL')
    op.create_index(
        op.f("sessions_tenant_external_id_idx"),
        "sessions",
        ["tenant", "external_id"],
        unique=True,
        postgresql_where=is_set,
        sqlite_where=is_set,
    )

    op.add_column("usage", sa.Column("user", ID))
    op.execute(
        'UPDATE usage SET "user" = sessions."user" FROM sessions '
        'WHERE sessions.id = usage.session_id AND sessions."user" IS NOT NULL'
    )
    is_set = sa.text('"user" IS NOT NULL')
    op.create_index(
        op.f("usage_tenant_user_day_idx"),
        "usage",
        ["tenant", "user", "day"],
        postgresql_where=is_set,
        sqlite_where=is_set,
    )

    op.create_table(
        "token_secrets",
        sa.Column("tenant", ID, nullable=False),
        sa.Column("user", ID, nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("tokens_per_day", sa.BigInteger()),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "user", name=op.f("token_secrets_pkey")),
    )
