"""The core tables. A feature adds its own to `metadata`, in its `tables.py`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Date,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)
from sqlalchemy.schema import ForeignKeyConstraint, PrimaryKeyConstraint, SchemaItem

from service.storage.columns import Id, JsonText, Moment

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
        "uq": "%(table_name)s_%(column_0_N_name)s_key",
        "ix": "%(table_name)s_%(column_0_N_name)s_idx",
    }
)


def _where_set(column: str) -> dict[str, Any]:
    """An index's arguments that leave out the rows where this column is null, so that they cost it nothing."""
    condition = text(f'"{column}" IS NOT NULL')
    return {"postgresql_where": condition, "sqlite_where": condition}


def session_table(name: str, *items: SchemaItem) -> Table:
    """Rows that belong to one session, and go with it."""
    return Table(
        name,
        metadata,
        Column("tenant", Id, nullable=False),
        Column("session_id", Id, ForeignKey("sessions.id", ondelete="CASCADE"), nullable=False),
        *items,
    )


def message_table(name: str, *items: SchemaItem) -> Table:
    """Rows that belong to one message, and are erased with it."""
    return Table(
        name,
        metadata,
        Column("tenant", Id, nullable=False),
        Column("session_id", Id, nullable=False),
        Column("seq", Integer, nullable=False),
        *items,
        PrimaryKeyConstraint("session_id", "seq"),
        ForeignKeyConstraint(["session_id", "seq"], ["messages.session_id", "messages.seq"], ondelete="CASCADE"),
    )


def derived_table(name: str, *items: SchemaItem) -> Table:
    """Rows made from a session's text, which go when it loses any message. Lead some index with `session_id`."""
    table = session_table(name, Column("epoch", Integer, nullable=False), *items)
    table.info["derived"] = True
    return table


# No column that a turn changes is indexed, so that Postgres can update the row in place.
sessions = Table(
    "sessions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", Id, nullable=False),
    Column("model", Text, nullable=False),
    Column("root_id", Id, nullable=False, index=True),
    Column("surface", Text, nullable=False),
    Column("system", JsonText),
    Column("user", Id),
    Column("metadata", JsonText, nullable=False),
    Column("options", JsonText, nullable=False),
    Column("pins", JsonText, nullable=False),
    Column("parent_id", Id),
    Column("fork_seq", Integer, nullable=False),
    Column("base_id", Id),
    Column("last_seq", Integer, nullable=False),
    Column("history_tokens", BigInteger, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("epoch", Integer, nullable=False),
    Column("summary_version", Integer, nullable=False),
    Column("summary_through", Integer, nullable=False),
    Column("summary_covered_tokens", BigInteger, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("updated_at", Moment, nullable=False),
    Column("lease_token", Text),
    Column("lease_until", Double, nullable=False, server_default="0"),
    # A deleted session stays as a tombstone for as long as a fork shares its messages.
    Column("deleted", Boolean, nullable=False, server_default="0"),
    Column("title", JsonText),
    Column("external_id", Id),
    Column("paused", Boolean, nullable=False, server_default="0"),
    Index(None, "tenant", "id"),
    Index(None, "tenant", "user", "id"),
    Index(None, "tenant", "external_id", unique=True, **_where_set("external_id")),
)

messages = session_table(
    "messages",
    Column("seq", Integer, nullable=False),
    Column("body", JsonText, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("counter", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("status", Text, nullable=False),
    PrimaryKeyConstraint("session_id", "seq"),
)

# What a turn sent and why, under its reply's seq. It holds no message text, so an erase can leave it.
turns = session_table(
    "turns",
    Column("seq", Integer, nullable=False),
    Column("first_seq", Integer, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("record", JsonText, nullable=False),
    PrimaryKeyConstraint("session_id", "seq"),
)

summaries = session_table(
    "summaries",
    Column("version", Integer, nullable=False),
    # The ids of its chapters, oldest first.
    Column("chapters", JsonText, nullable=False),
    Column("through_seq", Integer, nullable=False),
    Column("covered_tokens", BigInteger, nullable=False),
    Column("source", Text, nullable=False),
    Column("created_at", Moment, nullable=False),
    PrimaryKeyConstraint("session_id", "version"),
)

summary_chapters = session_table(
    "summary_chapters",
    Column("id", Id, nullable=False),
    Column("after_seq", Integer, nullable=False),
    Column("through_seq", Integer, nullable=False),
    Column("text", JsonText, nullable=False),
    Column("tokens", Integer, nullable=False),
    Column("covered_tokens", BigInteger, nullable=False),
    Column("as_of", Moment, nullable=False),
    Column("by_hand", Boolean, nullable=False),
    Column("sources", JsonText, nullable=False),
    Column("corrections", JsonText, nullable=False),
    Column("left_out", JsonText, nullable=False),
    Column("created_at", Moment, nullable=False),
    PrimaryKeyConstraint("session_id", "id"),
)

jobs = session_table(
    "jobs",
    Column("kind", Id, nullable=False),
    Column("payload", JsonText),
    # Rises each time the job is enqueued again, so that a run which began earlier does not complete it.
    Column("generation", BigInteger, nullable=False),
    Column("owed_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("run_token", Text),
    Column("failures", Integer, nullable=False),
    Column("error", JsonText),
    Column("key_id", Id, nullable=False, server_default=""),
    Column("wasted_attempts", Integer, nullable=False, server_default="0"),
    Column("gave_up_at", Double),
    Column("error_code", Text),
    PrimaryKeyConstraint("session_id", "kind"),
    Index(None, "tenant", "due_at"),
)

# Always empty: a row is written and deleted in one commit, to see whether the database takes writes.
write_probes = Table("write_probes", metadata, Column("filler", LargeBinary, nullable=False))

replays = session_table(
    "replays",
    Column("scope", Id, nullable=False),
    Column("key", Id, nullable=False),
    Column("fingerprint", Text, nullable=False),
    # Null after an erase: the key still stops a retry from doubling its turn.
    Column("answer", JsonText),
    Column("expires_at", Moment, nullable=False, index=True),
    PrimaryKeyConstraint("tenant", "scope", "key"),
    Index(None, "session_id"),
)

SPENT_COUNTS = (
    "calls",
    "estimated_calls",
    "unpriced_calls",
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
)
USAGE_COUNTS = (
    *SPENT_COUNTS,
    "context_saved_tokens",
    "cache_hits",
    "cache_saved_tokens",
    "early_stops",
    "early_stop_saved_tokens",
)
USAGE_COSTS = ("cost", "context_saved_cost", "cache_saved_cost", "early_stop_saved_cost")

# The books outlive their session, and hold no text.
usage = Table(
    "usage",
    metadata,
    Column("tenant", Id, nullable=False),
    Column("session_id", Id, nullable=False),
    Column("day", Date, nullable=False),
    Column("model", Id, nullable=False),
    Column("kind", Id, nullable=False),
    Column("key_id", Id, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in USAGE_COUNTS),
    *(Column(name, Double, nullable=False) for name in USAGE_COSTS),
    # The session's. Erasing the user blanks it, and keeps the amounts.
    Column("user", Id),
    PrimaryKeyConstraint("session_id", "day", "model", "kind", "key_id"),
    Index(None, "day", "key_id"),
    Index(None, "tenant", "user", "day", **_where_set("user")),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", Id, nullable=False),
    Column("name", Text),
    Column("digest", Id, nullable=False, unique=True),
    Column("requests_per_minute", Integer),
    Column("tokens_per_day", BigInteger),
    Column("created_at", Moment, nullable=False),
    Column("revoked_at", Moment),
)

# One row for each user who has been given a token. Deleting it ends all of that user's tokens.
token_secrets = Table(
    "token_secrets",
    metadata,
    Column("tenant", Id, nullable=False),
    Column("user", Id, nullable=False),
    Column("secret", Text, nullable=False),
    # The newest token's quota, which also holds for the jobs of that user's sessions.
    Column("tokens_per_day", BigInteger),
    Column("expires_at", Moment, nullable=False),
    PrimaryKeyConstraint("tenant", "user"),
)
