"""How commands reach Longtalk's routes.

With LONGTALK_URL set, they go to that service. With only a store named, they serve the same routes on it themselves.
With neither, they go to the service at the default address.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import httpx2
import orjson

from service.cli.terminal import tell
from service.conversation.errors import LongtalkError, Misconfigured, Unauthenticated, Unavailable
from service.conversation.settings import Settings, load_settings

_TIMEOUT = httpx2.Timeout(900, connect=5)
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Client:
    def __init__(self, http: httpx2.Client, url: str, key_source: str, advice: str) -> None:
        self._http = http
        self._url = url
        self._key_source = key_source
        self._advice = advice

    def call(self, method: str, path: str, **request: Any) -> Any:
        with self.stream(method, path, **request) as response:
            return self.parse(response.read())

    @contextmanager
    def stream(self, method: str, path: str, **request: Any) -> Iterator[httpx2.Response]:
        params = {name: value for name, value in request.pop("params", {}).items() if value is not None}
        try:
            with self._http.stream(method, path, params=params, **request) as response:
                if not response.is_success:
                    raise self._refusal(response)
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            raise Unavailable(f"No service answers at {self._url} ({error}). {self._advice}") from None
        except httpx2.HTTPError as error:
            raise Unavailable(f"The service at {self._url} broke off its answer ({type(error).__name__}).") from None

    def lines(self, response: httpx2.Response) -> Iterator[bytes]:
        """Split at newlines alone: JSON leaves U+2028 and its like unescaped."""
        held: list[bytes] = []
        for chunk in response.iter_bytes():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield b"".join((*held, end))
                held.clear()
            held.append(rest)
        if any(held):
            yield b"".join(held)

    def parse(self, raw: bytes) -> Any:
        try:
            return orjson.loads(raw)
        except orjson.JSONDecodeError:
            raise Misconfigured(f"{self._url} does not answer as Longtalk does. Check LONGTALK_URL.") from None

    def _refusal(self, response: httpx2.Response) -> LongtalkError:
        try:
            error = orjson.loads(response.read())["error"]
            message, code = str(error["message"]), str(error["code"])
        except (ValueError, LookupError, TypeError):
            return Misconfigured(
                f"{self._url} answered {response.status_code}, and not as Longtalk does. Check LONGTALK_URL."
            )
        if response.status_code in (401, 403):
            message = f"{message} The key came from {self._key_source}."
        return LongtalkError(message, code=code)


@contextmanager
def connect(*, admin: bool = False, tenant: str | None = None, service_only: bool = False) -> Iterator[Client]:
    settings = load_settings()
    key, key_source = _find_key(settings, admin=admin)
    named = settings.model_fields_set
    url, advice = settings.url, "Start it with `longtalk serve`, or set LONGTALK_URL."
    with ExitStack() as stack:
        if not service_only and "url" not in named and named & {"data_dir", "database_url"}:
            from service.cli.local_server import local_server
            from service.cli.store_name import store_name

            url, own_key = stack.enter_context(local_server(settings))
            key = key or own_key
            tell(f"Working on {store_name(settings)}")
        elif not service_only and "url" not in named:
            advice += f" To work on its store without it, set LONGTALK_DATA_DIR (by default {settings.data_dir})."
        if key is None:
            names = "LONGTALK_ADMIN_KEY" if admin else "LONGTALK_KEY or LONGTALK_ADMIN_KEY"
            raise Unauthenticated(f"There is no key to call the service with. Set {names}, or run `longtalk serve`.")
        http = stack.enter_context(_open(url, key, tenant))
        yield Client(http, str(http.base_url.copy_with(userinfo=b"")).rstrip("/"), key_source, advice)


def _find_key(settings: Settings, *, admin: bool) -> tuple[str | None, str]:
    """The key, and where it came from."""
    key = os.environ.get("LONGTALK_KEY", "").strip()
    if key and not admin:
        return key, "LONGTALK_KEY"
    if settings.admin_key:
        return settings.admin_key.get_secret_value().strip(), "LONGTALK_ADMIN_KEY"
    from service.storage.keys import admin_key_file, read_admin_key

    if kept := read_admin_key(settings):
        return kept, str(admin_key_file(settings))
    return key or None, "LONGTALK_KEY"


def _open(url: str, key: str, tenant: str | None) -> httpx2.Client:
    headers = {"authorization": f"Bearer {key}"} | ({"x-longtalk-tenant": tenant} if tenant else {})
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise Misconfigured("The key or the tenant holds characters that none has.")
    try:
        # Clients of the OpenAI routes are given the address with /v1.
        address = httpx2.URL(url.rstrip("/").removesuffix("/v1"))
    except httpx2.InvalidURL:
        address = httpx2.URL()
    if address.scheme not in ("http", "https") or not address.host:
        raise Misconfigured("LONGTALK_URL must be an address such as http://127.0.0.1:8000.")
    return httpx2.Client(base_url=address, headers=headers, timeout=_TIMEOUT, trust_env=address.host not in _LOOPBACK)
