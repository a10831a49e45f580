"""What Chat Completions and Responses share: the `longtalk` field both ways, and the report's headers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from service.api.json_response import Json
from service.api.shapes import Seq
from service.api.turn_response import Presenter
from service.conversation.errors import InvalidRequest, NotFound
from service.conversation.messages import INSTRUCTION_ROLES
from service.conversation.options import Options
from service.conversation.shapes import Name
from service.turns.requests import Answer, Opening, TurnRequest

T = TypeVar("T")

EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}

User = Annotated[Name | Literal[""] | None, Field(description="The end user, for erasing and recall.")]

Labels = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


class TurnOptions(Options):
    """Longtalk's own options for one turn."""

    store: bool | None = Field(None, description="Whether Longtalk stores the turn. By default, as `store` says.")
    background: str | None = Field(None, description="Text for this turn alone. It is never stored.")
    expected_seq: Seq | None = Field(
        None, description="With a session or conversation: a 409 unless this is its last message."
    )

    def stores(self, store: bool | None) -> bool:
        """Whether the turn is stored, given the request's own `store`."""
        return store is not False if self.store is None else self.store

    def to_request(self, model: str | None, user: str | None, params: dict[str, Any], cap: int | None) -> TurnRequest:
        """A turn with no messages yet."""
        return TurnRequest(
            messages=(),
            params=params,
            output_cap=cap,
            model=model,
            background=self.background or None,
            options={} if self is NO_OPTIONS else self.layer(),
            user=user or None,
            expected_seq=self.expected_seq,
        )

    def check_unnamed(self) -> None:
        """Refuse what needs a session, in a turn that names none."""
        if self.expected_seq is not None:
            raise InvalidRequest(
                "`longtalk.expected_seq` needs X-Session-Id or a `conversation`.", param="longtalk.expected_seq"
            )


NO_OPTIONS = TurnOptions()


class Report(BaseModel):
    session_id: str | None = Field(description="Null where nothing was stored.")
    seq: int = Field(description="The reply's place in the session.")
    finish_reason: str = Field(description="As a native turn gives it, so `low_confidence` for an early stop.")
    usage_estimated: bool
    cache: dict[str, Any]
    early_stop: dict[str, Any] | None
    fallback: dict[str, Any] | None = Field(
        description="What was asked for and why it failed, if another model answered."
    )
    context: dict[str, Any]


def report_of(answer: Answer, *, stored: bool = True) -> dict[str, Any]:
    return {
        "session_id": answer["session_id"] if stored else None,
        "seq": answer["message"]["seq"],
        "finish_reason": answer["finish_reason"],
        "usage_estimated": answer["usage"]["estimated"],
        "cache": answer["cache"],
        "early_stop": answer["early_stop"],
        "fallback": answer.get("fallback"),
        "context": answer["context"],
    }


def written_at(answer: Answer) -> int:
    return int(datetime.fromisoformat(answer["message"]["created_at"]).timestamp())


class ReportingPresenter(Presenter):
    """A presenter that reports the prompt's size in headers."""

    opening: Opening | None = None
    stored = True

    def begin(self, opening: Opening) -> None:
        self.opening = opening

    def stream_headers(self) -> dict[str, str]:
        if not self.opening:  # It is still waiting for its session.
            return {}
        context = self.opening.context
        return ({"x-session-id": self.opening.session_id} if self.stored else {}) | {
            "x-longtalk-prompt-tokens": str(context["prompt_tokens"]),
            "x-longtalk-prompt-budget": str(context["budget"]["prompt"]),
            "x-longtalk-full-history-tokens": str(context["full_history_tokens"]),
        }

    def reported(self, body: dict[str, Any], answer: Answer) -> Json:
        cache = "hit" if answer["cache"]["hit"] else "miss"
        return Json(body, headers=self.stream_headers() | {"x-longtalk-cache": cache})


def checked(shape: TypeAdapter[list[T]], entries: Sequence[Any], field: str, start: int, end: int | None) -> list[T]:
    """A part of a list that the request's own validation skips, since it may be a long history that is known."""
    try:
        return shape.validate_python(entries[start:end])
    except ValidationError as error:
        faults = [
            fault | {"loc": ("body", field, start + int(fault["loc"][0]), *fault["loc"][1:])}
            for fault in error.errors(include_input=False)
        ]
        raise RequestValidationError(faults) from None


def role_of(entry: Any) -> Any:
    return entry.get("role") if isinstance(entry, dict) else None


def count_instructions(entries: Sequence[Any]) -> int:
    """How many system and developer messages come first. The last entry is left to be answered."""
    return next((at for at in range(len(entries)) if role_of(entries[at]) not in INSTRUCTION_ROLES), len(entries) - 1)


@contextmanager
def unknown_model_as_404() -> Iterator[None]:
    """OpenAI's status on Chat Completions and Embeddings, though not on Responses."""
    try:
        yield
    except InvalidRequest as error:
        if error.code == "model_not_found":
            raise NotFound(error.message, code=error.code, param=error.param) from None
        raise
