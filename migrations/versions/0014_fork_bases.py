"""A fork names the session that wrote its last inherited message, where it used to list every ancestor."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

ID = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
LAST_OWNER = {"postgresql": "inherited::json -> -1 ->> 'owner'", "sqlite": "json_extract(inherited, '$[#-1].owner')"}


def upgrade() -> None:
    op.add_column("sessions", sa.Column("base_id", ID))
    op.execute(f"UPDATE sessions SET base_id = {LAST_OWNER[op.get_bind().dialect.name]} WHERE fork_seq > 0")
    op.drop_column("sessions", "inherited")
