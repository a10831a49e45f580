"""Serves the console's files. They hold no data: the page calls the API with the key that it is given."""

import os
from pathlib import Path

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

FILES = Path(__file__).parent / "static"

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses `innerHTML` and its kin, so that no slip can turn a message into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    # Revalidated on each load, so that an upgrade never mixes old modules with new.
    "cache-control": "no-cache",
}


class _Files(StaticFiles):
    def file_response(
        self, full_path: str | os.PathLike[str], stat_result: os.stat_result, scope: Scope, status_code: int = 200
    ) -> Response:
        response = super().file_response(full_path, stat_result, scope, status_code)
        response.headers.update(_HEADERS)
        return response


async def _to_console(_: Request) -> Response:
    # Relative, so that it holds behind a proxy that adds a prefix.
    return RedirectResponse("console/")


def add_console(application: FastAPI) -> None:
    for path in ("/", "/console"):
        application.add_route(path, _to_console, include_in_schema=False)
    application.mount("/console", _Files(directory=FILES, html=True))
