"""The response cache's tables."""

from sqlalchemy import BigInteger, Boolean, Column, Date, Double, Index, Integer, LargeBinary, Table, Text

from service.storage.columns import Id, JsonText, Moment
from service.storage.schema import derived_table, metadata

# One question can have several rows: a unique key would let the cache fail a turn's commit.
entries = derived_table(
    "cache_entries",
    Column("id", Id, primary_key=True),
    Column("partition", Id, nullable=False),
    Column("key", Id, nullable=False),
    Column("scope", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("question", JsonText, nullable=False),
    Column("message", JsonText, nullable=False),
    Column("usage", JsonText, nullable=False),
    # Null on an entry that is found only by its key. With `embedder` alone, the worker is yet to embed it.
    Column("embedder", Id),
    Column("question_terms", LargeBinary),
    Column("answer_terms", LargeBinary),
    Column("vector", LargeBinary),
    Column("embedded_at", Double),
    Column("hits", BigInteger, nullable=False),
    Column("wrong", Boolean, nullable=False),
    Column("created_at", Moment, nullable=False),
    Column("expires_at", Moment, nullable=False, index=True),
    Index(None, "partition", "key"),
    Index(None, "partition", "embedder", "embedded_at", "id"),
    Index(None, "tenant", "id"),
    Index(None, "key", "wrong"),
    Index(None, "session_id"),
)

# Hits that the worker is to ask again.
audits = derived_table(
    "cache_audits",
    Column("id", Id, primary_key=True),
    Column("entry_id", Id, nullable=False),
    Column("asked", JsonText, nullable=False),
    Index(None, "session_id"),
)

VERDICTS = ("agreed", "disagreed", "undecided")

verdicts = Table(
    "cache_verdicts",
    metadata,
    Column("tenant", Id, primary_key=True),
    Column("day", Date, primary_key=True),
    *(Column(verdict, Integer, nullable=False) for verdict in VERDICTS),
)

# Questions that some turn is putting to the model now. Keys are digests.
claims = Table("cache_claims", metadata, Column("key", Id, primary_key=True), Column("until", Double, nullable=False))
