"""Limits on requests, streams and waiting."""

from pydantic import BaseModel, Field


class LimitSettings(BaseModel):
    max_body_bytes: int = Field(32 * 2**20, ge=1024, description="The largest request body.")
    max_token_body_bytes: int = Field(
        8 * 2**20, ge=1024, description="The largest body from a user token: room for a phone's photo."
    )
    body_budget_bytes: int = Field(
        128 * 2**20, ge=1024, description="The sum of the bodies over 256 KiB that one process works on. Others wait."
    )
    max_json_values: int = Field(
        500_000, ge=100, description="The most JSON values in a request body, or in one line of an import."
    )
    max_list_length: int = Field(50_000, ge=100, description="The most elements in any one JSON list or object.")
    max_text_chars: int = Field(
        8_000_000,
        ge=1000,
        description="The longest string in a request, but for inline media: 2 million tokens or more.",
    )
    max_tools_bytes: int = Field(
        2**20, ge=1024, description="The most JSON in a request's tool definitions, and in its response format."
    )
    max_nesting: int = Field(64, ge=8, le=200, description="The deepest nesting of JSON in a request.")
    max_streams: int = Field(2000, ge=1, description="Open streams in one process.")
    turn_wait_seconds: float = Field(
        60, ge=0, description="How long a turn waits for a busy session before a 409, or a large body before a 429."
    )
    stalled_client_seconds: float = Field(30, gt=0, description="A stream that is not read for this long is dropped.")
    stream_keep_seconds: float = Field(
        120, ge=0, description="How long a detached turn's events outlive it. Later, the stored reply stands for them."
    )
    idempotency_hours: float = Field(24, gt=0, description="How long an Idempotency-Key replays its answer.")
