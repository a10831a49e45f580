"""What the user says about how a file is to be read."""

from service.conversation.frozen import frozen
from service.transcripts.dates import Dates

ONE_CONVERSATION = "none"


@frozen
class ReadOptions:
    dates: Dates
    encoding: str | None = None
    session_column: str | None = None
    """The column or field that tells conversations apart, or `ONE_CONVERSATION`."""
