"""Settings of recall."""

from pydantic import BaseModel, Field


class RecallSettings(BaseModel):
    embedder: str | None = Field(
        None,
        pattern=r"^(none|(openai|local):.+)$",
        description="`openai:NAME` for a provider's embedding model, or `local:NAME` for a sentence-transformers "
        "model. By default none, and recall uses keywords alone.",
    )
    embedder_wait_seconds: float = Field(
        1.5, gt=0, description="How long a turn waits for its query's vector before it goes on with keywords alone."
    )
    recall_cache_mb: int = Field(88, ge=1, description="Memory in one process for sessions' search indexes.")
    profile_quiet_seconds: float = Field(
        300, ge=0, description="How long after its last turn a session is read for its user's profile."
    )
