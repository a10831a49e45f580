"""One provider's HTTP endpoint: bytes in, bytes out, and transport failures explained."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from service.conversation.errors import LongtalkError, Misconfigured, UpstreamFailed, UpstreamTimeout
from service.conversation.settings.providers import ProviderSettings
from service.providers.profiles import GENERIC, KINDS, kind_at
from service.providers.refusals import Refusal

if TYPE_CHECKING:
    from service.providers.transport import Transport

Headers = Mapping[str, str]

NO_PROVIDER = (
    "No provider is configured. Set OPENAI_API_KEY, and OPENAI_BASE_URL for any provider but OpenAI; "
    "or start with `longtalk serve --local-model NAME`."
)


class Unreachable(UpstreamFailed):
    """The provider did not take the request, so it bills nothing."""


class BrokenOff(UpstreamFailed):
    """The provider began its answer and did not end it."""


class Upstream:
    def __init__(
        self,
        settings: ProviderSettings,
        base_url: str | None,
        key: str | None,
        key_setting: str | None,
        *,
        name: str | None = None,
        kind: str | None = None,
    ) -> None:
        self.base_url = base_url and base_url.rstrip("/")
        self.label = f"The provider {name!r}" if name else "The provider"
        self.kind = KINDS[kind] if kind else kind_at(base_url) if base_url else GENERIC
        self.settings = settings
        self.key = key and key.strip()
        self._key_setting = key_setting or f"providers.{name}.api_key_env"
        self._needs_key = bool(name and key_setting)
        self._url_setting = f"providers.{name}.base_url" if name else "OPENAI_BASE_URL"
        # A user and password in the address are sent in place of the key.
        bearer = {} if urlsplit(base_url or "").username else {"Authorization": f"Bearer {self.key or 'none'}"}
        self._credentials = {**bearer, **(_openai_headers() if self.kind.name == "openai" else {})}
        self._transport: Transport | None = None

    async def connect(self) -> "Transport":
        if self.base_url is None:
            raise Misconfigured(NO_PROVIDER)
        if self._needs_key and not self.key:
            raise Misconfigured(f"{self.label} needs a key. Set {self._key_setting} on the server.")
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise Misconfigured(f"{self._key_setting} holds characters that no key has.")
        if self._transport is None:
            module = await asyncio.to_thread(import_module, "service.providers.transport")
            made = await asyncio.to_thread(module.Transport, self.base_url, self.settings.upstream_connect_seconds)
            self._transport = self._transport or made
        return self._transport

    async def fetch(
        self, path: str, payload: bytes | None = None, seconds: float | None = None, *, headers: Headers | None = None
    ) -> bytes:
        """POST a payload, or GET without one. An error status raises Refusal."""
        transport = self._transport or await self.connect()
        seconds = seconds or self.settings.upstream_timeout_seconds
        response = None
        try:
            # A whole deadline, because some providers send blank lines for as long as they are stuck.
            async with (
                asyncio.timeout(seconds),
                await transport.open(self._url(path), self._with(headers), payload, None) as response,
            ):
                raw = await response.read()
        except Exception as error:
            raise self._translated(error, seconds, has_begun=response is not None) from None
        if response.status >= 300:
            raise Refusal.of_response(response.status, raw, response.headers)
        return raw

    async def stream(self, path: str, payload: bytes, headers: Headers) -> AsyncGenerator[bytes, None]:
        """The bytes of each network read. Closing the generator closes the connection."""
        transport = self._transport or await self.connect()
        seconds = self.settings.upstream_silence_seconds
        response = None
        try:
            async with await transport.open(self._url(path), self._with(headers), payload, seconds) as response:
                if response.status >= 300:
                    raise Refusal.of_response(response.status, await response.read(), response.headers)
                while read := await response.content.readany():
                    yield read
        except Exception as error:
            raise self._translated(error, seconds, has_begun=response is not None) from None

    def explain(self, refusal: Refusal, texts: Sequence[str] = ()) -> LongtalkError:
        """`texts` are those that were sent, which the explanation must not repeat."""
        return refusal.explained(self.label, self.key, self._key_setting, texts)

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()

    def _with(self, more: Headers | None) -> Headers:
        if not more:
            return self._credentials
        # Anthropic takes a bearer token for an OAuth token. Gateways with its API may read either header.
        return more if self.kind.name == "anthropic" else {**self._credentials, **more}

    def _url(self, path: str) -> str:
        return f"{self.base_url}{path}" if path.startswith("/") else path

    def _translated(self, error: Exception, seconds: float, *, has_begun: bool) -> Exception:
        from service.providers import transport

        if isinstance(error, transport.UNREACHABLE):
            return Unreachable(
                f"{self.label} cannot be reached ({type(error).__name__}). "
                f"Check that it is running, and {self._url_setting}."
            )
        if isinstance(error, TimeoutError):
            return UpstreamTimeout(f"{self.label} gave no answer for {seconds:g} seconds.")
        if isinstance(error, transport.ERRORS):
            return (BrokenOff if has_begun else Unreachable)(
                f"{self.label} broke off its answer ({type(error).__name__})."
            )
        return error


def _openai_headers() -> Headers:
    """The headers that OpenAI's own clients take from the environment."""
    named = {
        "OpenAI-Organization": os.environ.get("OPENAI_ORG_ID"),
        "OpenAI-Project": os.environ.get("OPENAI_PROJECT_ID"),
    }
    custom = (line.partition(":") for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines())
    return {name: value for name, value in named.items() if value} | {
        name.strip(): value.strip() for name, colon, value in custom if colon
    }
