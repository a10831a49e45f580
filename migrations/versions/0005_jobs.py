"""Who pays for a job and whether it has given up, an index for fair shares, and a table for probing writes."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("key_id", ID, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("wasted_attempts", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("gave_up_at", sa.Double()))
    op.drop_index(op.f("jobs_due_at_idx"), "jobs")
    op.create_index(op.f("jobs_tenant_due_at_idx"), "jobs", ["tenant", "due_at"])
    op.create_table("write_probes", sa.Column("filler", sa.LargeBinary(), nullable=False))
