"""A provider's list of models, and the windows that it reports for them."""

import re
import time
from dataclasses import replace
from typing import Any

import orjson

from service.concurrency.single_flight import SingleFlight
from service.conversation.jsontext import loads
from service.providers.adapters.anthropic import anthropic_headers
from service.providers.facts import Facts, as_date
from service.providers.profiles import GENERIC, kind_owning
from service.providers.refusals import Refusal
from service.providers.upstream import Upstream

_FRESH_SECONDS = 30
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length", "max_input_tokens")

Listing = dict[str, dict[str, Any]]


class Discovery:
    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self._root = (upstream.base_url or "").removesuffix("/v1")
        self._listing: Listing = {}
        self._stale_at = 0.0
        self._single_flight: SingleFlight[Listing] = SingleFlight()

    async def listing(self) -> Listing:
        """The provider's models by name; none where it has no such list."""
        if time.monotonic() >= self._stale_at:
            self._listing = await self._single_flight.join("models", self._list)
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._listing

    async def window(self, name: str) -> int | None:
        listing = await self.listing()
        kind = self.upstream.kind.name
        if kind == "ollama":
            return await self._ollama_window(name)
        listed = listing.get(name, {})
        if kind == "llamacpp" and len(listing) == 1:
            [listed] = listing.values()  # It answers to any name.
        window = _size(_dig(listed, "meta", "n_ctx"), *map(listed.get, _WINDOW_FIELDS))
        if window is None and kind == "llamacpp":
            return _size(_dig(await self._ask(f"{self._root}/props"), "default_generation_settings", "n_ctx"))
        return window

    async def facts(self, name: str, known: Facts) -> Facts:
        """`known`, corrected by what the list says. Anthropic's and OpenAI's give limits or dates."""
        listed = (await self.listing()).get(name, {})
        told: dict[str, Any] = {
            "max_input_tokens": _size(listed.get("max_input_tokens")),
            "max_output_tokens": _size(listed.get("max_tokens")),
            "retires": as_date(listed.get("retires_at") or listed.get("shutdown_date")),
        }
        return replace(known, **{field: value for field, value in told.items() if value})

    async def aclose(self) -> None:
        await self._single_flight.cancel()
        await self.upstream.aclose()

    async def _list(self) -> Listing:
        # Anthropic's list comes in pages of 20 unless it is asked for more.
        path = f"{self._root}/v1/models?limit=1000" if self.upstream.kind.name == "anthropic" else "/models"
        listed = _objects(_dig(await self._ask(path), "data"))
        listing = {each["id"]: each for each in listed if isinstance(each.get("id"), str)}
        for each in listed:
            if self.upstream.kind is GENERIC:
                self.upstream.kind = kind_owning(each.get("owned_by"))
        return listing

    async def _ollama_window(self, name: str) -> int | None:
        """Only a loaded model shows the window that it really has; the list and `model_info` show what it could."""
        model = orjson.dumps({"model": name})
        if window := await self._loaded_window(name):
            return window
        parameters = _dig(await self._ask(f"{self._root}/api/show", model), "parameters")
        if found := re.search(r"num_ctx\s+(\d+)", str(parameters)):
            return _size(int(found[1]))
        await self._ask(f"{self._root}/api/generate", model)  # With no prompt, this only loads the model.
        return await self._loaded_window(name)

    async def _loaded_window(self, name: str) -> int | None:
        loaded = _objects(_dig(await self._ask(f"{self._root}/api/ps"), "models"))
        return _size(*(each.get("context_length") for each in loaded if each.get("name") in (name, f"{name}:latest")))

    async def _ask(self, path: str, payload: bytes | None = None) -> Any:
        """The answer, or None where the provider has no such route."""
        seconds = None if payload else self.upstream.settings.upstream_connect_seconds
        headers = anthropic_headers(self.upstream.key) if self.upstream.kind.name == "anthropic" else None
        try:
            return loads(await self.upstream.fetch(path, payload, seconds, headers=headers))
        except ValueError:
            return None
        except Refusal as refusal:
            if refusal.status in (405, 501) or (refusal.status in (400, 404) and refusal.is_about_request):
                return None
            raise self.upstream.explain(refusal) from None


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _size(*candidates: Any) -> int | None:
    return next((each for each in candidates if isinstance(each, int) and each >= 16), None)
