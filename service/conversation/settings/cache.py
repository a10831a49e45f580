"""Settings of the response cache."""

from pydantic import BaseModel, Field


class CacheSettings(BaseModel):
    cache_ttl_hours: float = Field(24, gt=0, le=87_600, description="How long a cached answer is served.")
    cache_max_entries: int = Field(100_000, ge=1, description="Cached answers in all. The oldest go first.")
    cache_threshold: float = Field(
        0.72, ge=0, le=1, description="Least similarity for a semantic hit. Similarity alone is never enough for one."
    )
    cache_margin: float = Field(
        0.42,
        gt=0,
        le=1,
        description="How far, among the nearest questions, an answer must lead its strongest rival. Higher is safer.",
    )
    cache_verifier_model: str | None = Field(
        None, description="A cheap model that confirms each semantic hit, and judges re-asked ones. By default, none."
    )
    cache_audit_share: float = Field(
        0.02, ge=0, le=1, description="The share of semantic hits that the worker asks again, to measure errors."
    )
    cache_error_target: float = Field(
        0.02, gt=0, lt=1, description="A tenant whose measured share of wrong hits is above this gets a stricter rule."
    )
    cache_wait_seconds: float = Field(
        30, ge=0, description="How long a turn waits for the same question in flight before it calls the model itself."
    )
