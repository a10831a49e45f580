from typing import Any

import orjson
from starlette.responses import Response


class Json(Response):
    """Returned as it is, which spares FastAPI's second validation of the answer. Tests hold answers to the schema."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        # A row's keys are a subclass of str.
        return orjson.dumps(content, option=orjson.OPT_NON_STR_KEYS)
