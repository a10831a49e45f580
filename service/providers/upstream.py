"""One provider's HTTP endpoint: bytes in, bytes out, and transport failures explained."""

import asyncio
from collections.abc import AsyncGenerator
from importlib import import_module
from typing import TYPE_CHECKING, Any

from service.conversation.errors import LongtalkError, Misconfigured, UpstreamFailed, UpstreamTimeout
from service.conversation.settings.providers import ProviderSettings
from service.providers.faults import Refusal
from service.providers.profiles import GENERIC, KINDS, kind_at

if TYPE_CHECKING:
    from service.providers.sdk import Client

NO_PROVIDER = (
    "No provider is configured. Set OPENAI_API_KEY, and OPENAI_BASE_URL for any provider but OpenAI; "
    "or start with `longtalk serve --local-model NAME`."
)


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
        self._key = key and key.strip()
        self._key_setting = key_setting or f"providers.{name}.api_key_env"
        self._needs_key = bool(name and key_setting)
        self._url_setting = f"providers.{name}.base_url" if name else "OPENAI_BASE_URL"
        self._client: Client | None = None

    async def connect(self) -> "Client":
        if self.base_url is None:
            raise Misconfigured(NO_PROVIDER)
        if self._needs_key and not self._key:
            raise Misconfigured(f"{self.label} needs a key. Set {self._key_setting} on the server.")
        if self._key and not (self._key.isascii() and self._key.isprintable()):
            raise Misconfigured(f"{self._key_setting} holds characters that no key has.")
        if self._client is None:
            connect_seconds, is_openai = self.settings.upstream_connect_seconds, self.kind.name == "openai"
            sdk = await asyncio.to_thread(import_module, "service.providers.sdk")
            client = await asyncio.to_thread(sdk.Client, self.base_url, self._key, connect_seconds, is_openai)
            self._client = self._client or client
        return self._client

    async def fetch(self, path: str, payload: bytes | None = None, seconds: float | None = None) -> bytes:
        """POST a payload, or GET without one. An error status raises Refusal."""
        client = self._client or await self.connect()
        seconds = seconds or self.settings.upstream_timeout_seconds
        try:
            # A whole deadline, because some providers send blank lines for as long as they are stuck.
            async with asyncio.timeout(seconds):
                response = await client.open(path, payload, None)
                try:
                    return await response.aread()
                finally:
                    await response.aclose()
        except Exception as error:
            raise self._translated(error, seconds) from None

    async def stream(self, path: str, payload: bytes) -> AsyncGenerator[bytes, None]:
        """What each network read brings. Closing the generator closes the connection."""
        client = self._client or await self.connect()
        seconds = self.settings.upstream_silence_seconds
        try:
            response = await client.open(path, payload, seconds)
            try:
                # The decoder's layers cost a few microseconds a read, even with nothing to decode.
                reads: Any = response.aiter_bytes() if "content-encoding" in response.headers else response.stream
                async for read in reads:
                    yield read
            finally:
                await response.aclose()
        except Exception as error:
            raise self._translated(error, seconds) from None

    def explain(self, refusal: Refusal) -> LongtalkError:
        return refusal.explained(self.label, self._key, self._key_setting)

    async def aclose(self) -> None:
        if client := self._client:
            self._client = None
            await client.close()

    def _translated(self, error: Exception, seconds: float) -> Exception:
        from service.providers import sdk

        if isinstance(error, sdk.STATUS_ERROR):
            return Refusal.of_response(error.status_code, error.response.content, error.response.headers)
        if not isinstance(error, sdk.TRANSPORT_ERRORS):
            return error
        cause = sdk.root_cause(error)
        if sdk.is_unreachable(cause):
            return UpstreamFailed(
                f"{self.label} cannot be reached ({type(cause).__name__}). "
                f"Check that it is running, and {self._url_setting}."
            )
        if isinstance(cause, TimeoutError):
            return UpstreamTimeout(f"{self.label} gave no answer for {seconds:g} seconds.")
        return UpstreamFailed(f"{self.label} broke off its answer ({type(cause).__name__}).")
