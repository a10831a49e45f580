"""What tells apart clients that resend the same words."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    # `depth` counted the replies that were written here. Each is taken to have been a sentence long.
    op.alter_column("checkpoints", "depth", new_column_name="written")
    op.execute("UPDATE checkpoints SET written = written * 100")
    for name in ("before", "step", "system"):
        op.add_column("checkpoints", sa.Column(name, ID))
    op.add_column("checkpoints", sa.Column("unseen", sa.Boolean(), nullable=False, server_default="1"))
    op.create_index(op.f("checkpoints_tenant_step_idx"), "checkpoints", ["tenant", "step"])
