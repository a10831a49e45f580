"""The records that pass between a command and the service: a session's, then one for each of its messages."""

from typing import Any, Literal, Self

import orjson
from pydantic import Field, ValidationError, model_validator

from service.conversation.errors import InvalidRequest, LongtalkError
from service.conversation.jsontext import check_containers, check_value_count, loads
from service.conversation.options import Options
from service.conversation.sessions import Surface
from service.conversation.settings.limits import LimitSettings
from service.conversation.shapes import ClosedShape, ListOf, MessageIn, Metadata, Name, RecordSeq, Time
from service.conversation.validation import explain_invalid
from service.profiles.records import ProfileRecord
from service.summaries.transfer import SummaryRecord

Fields = dict[str, Any]


class BadLine(InvalidRequest):
    code = "invalid_transcript"

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause


class PinRecord(ClosedShape):
    seq: RecordSeq
    reason: Literal["manual", "keyword", "preference"] = "manual"
    topic: Name | None = None


class SessionRecord(Options):
    model: Name | None = None
    surface: Surface = "sessions"
    system: str | None = None
    user: Name | None = None
    title: Name | None = None
    external_id: Name | None = None
    paused: bool = False
    metadata: Metadata = Field(default_factory=dict)
    created_at: Time | None = None
    last_seq: RecordSeq | None = Field(None, description="Marks an export: its messages keep their `seq` and `pins`.")
    pins: ListOf[PinRecord] = Field(default_factory=list)
    summary: SummaryRecord | None = None
    profile: ProfileRecord | None = None
    id: str | None = Field(None, description="Of the exported session. The imported one gets a new id.")


class MessageRecord(MessageIn):
    seq: Any = None
    pinned: bool = False


class Record(ClosedShape):
    session: SessionRecord | None = None
    message: MessageRecord | None = None
    line: int = Field(ge=1, le=2**53, description="Where it stands in the user's file. By default, in the request.")

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.session is None) == (self.message is None):
            raise ValueError("a record holds either `session` or `message`")
        return self


def parse_record(raw: bytes, line: int, limits: LimitSettings) -> Record:
    """One line of an import's body, within the limits of any request."""
    try:
        check_value_count(raw, limits)
        if not isinstance(value := loads(raw), dict):
            raise InvalidRequest("a record must be a JSON object")
        line = value["line"] if type(value.get("line")) is int else line
        check_containers(raw, value, limits)
    except orjson.JSONDecodeError as error:
        raise BadLine(line, f"not valid JSON: {error.msg}") from None
    except LongtalkError as error:
        raise BadLine(line, error.message) from None
    return checked(value, line)


def checked(record: Fields, line: int) -> Record:
    try:
        return Record.model_validate({"line": line} | record)
    except ValidationError as error:
        raise BadLine(line, explain_invalid(error.errors(), skip=1)[1]) from None


def as_line(value: Any) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
