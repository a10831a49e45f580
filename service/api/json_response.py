"""The JSON response that every route returns."""

from typing import Any

import orjson
from starlette.responses import Response


class Json(Response):
    """A response encoded by orjson. FastAPI does not validate it again; tests hold answers to the schema."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        # A row's keys are a subclass of str.
        return orjson.dumps(content, option=orjson.OPT_NON_STR_KEYS)
