"""Log lines on standard error, as JSON."""

import logging
import traceback
from typing import Any

from pythonjsonlogger.orjson import OrjsonFormatter

from service.api.request_log import request_id
from service.conversation.errors import LongtalkError
from service.conversation.settings import Settings

# Other exceptions, such as KeyError and ValueError, quote the value that they refused, which can be message text.
_SAFE_TO_QUOTE = (LongtalkError, OSError, RuntimeError, ImportError)


class Formatter(OrjsonFormatter):
    def __init__(self) -> None:
        names = {"levelname": "level", "name": "logger", "exc_info": "exception"}
        super().__init__(["levelname", "name", "message"], rename_fields=names, timestamp="time")

    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        log_data.pop("color_message", None)
        if current := request_id.get():
            log_data["request_id"] = current
        return log_data

    def formatException(self, info: Any) -> str:
        kind, error, frames = info
        said = f": {error}" if isinstance(error, _SAFE_TO_QUOTE) else ""
        return f"{''.join(traceback.format_tb(frames))}{getattr(kind, '__name__', kind)}{said}"


def configure_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    # Libraries stay at warnings whatever the setting: their debug lines hold request bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("service").setLevel(settings.log_level.upper())
