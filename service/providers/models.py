"""The models that this service can use: each loaded once, with its window, profile, counter and prices."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from service.concurrency.single_flight import SingleFlight
from service.conversation.errors import InvalidRequest, LongtalkError, Misconfigured, RateLimited, UpstreamFailed
from service.conversation.replies import Usage
from service.conversation.settings.providers import ProviderSettings
from service.providers.catalog import Tariff, load_catalog, look_up
from service.providers.discovery import Discovery
from service.providers.embeddings import Batch, Input, embed, embed_batches
from service.providers.facts import Facts
from service.providers.model import Model
from service.providers.profiles import profile_for
from service.providers.retirement import DEFAULT_MODEL, advice, retirement
from service.providers.routing import LONGEST_NAME, Routing
from service.providers.upstream import NO_PROVIDER, Upstream
from service.tokens.counter import TokenCounter
from service.tokens.estimate import EstimateCounter
from service.tokens.openai import openai_counter

_MOST_NAMES = 512

log = logging.getLogger(__name__)


class Models:
    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        self.routing = Routing(settings)
        self._default = settings.model and self.routing.served_as(settings.model)
        self._models: LRUCache[str, Model] = LRUCache(_MOST_NAMES)
        self._tariffs: LRUCache[str, Tariff] = LRUCache(_MOST_NAMES)
        self._counters: LRUCache[str, TokenCounter] = LRUCache(_MOST_NAMES)
        self._tokenizers: dict[str, TokenCounter] = {}
        self._single_flight: SingleFlight[Any] = SingleFlight()

    async def name(self, requested: str | None) -> str:
        """The name of the model that a caller gets. "default" is for clients that must name one."""
        if requested is None or (requested == "default" and requested not in self._settings.models):
            self._default = self._default or self.routing.served_as(await self._find_default())
            return self._default
        requested = self.routing.served_as(requested)
        if requested not in self._models:
            self.routing.provider(requested)
        return requested

    async def get(self, name: str) -> Model:
        """A name that has a successor gets that model."""
        name = self.routing.served_as(name)
        try:
            return self._models[name]
        except KeyError:
            model: Model = await self._single_flight.join(f"model {name}", lambda: self._load(name))
            return model

    async def counter(self, name: str) -> TokenCounter:
        """For any name, configured or not."""
        name = self.routing.served_as(name)
        model = self._models.get(name)
        return model.counter if model else await self._base_counter(name)

    def fallbacks(self, name: str) -> tuple[str, ...]:
        """The models to try in order when this one fails."""
        return self.routing.entry(self.routing.served_as(name)).fallbacks

    async def retirement(self, name: str) -> tuple[Facts, bool] | None:
        """The facts of a model that is due to go and has no successor set, and whether its maker is who serves it."""
        facts, provider = await self._facts(name), self.routing.find_provider(name)
        if not facts.retires or name in self._settings.successors:
            return None
        return facts, provider is not None and provider.upstream.kind.name == facts.maker

    async def names(self) -> list[str]:
        """The models that callers may choose, the default first. A provider that cannot be asked adds none."""
        names = self.routing.configured_names()
        with suppress(LongtalkError):
            names.insert(0, await self.name(None))
        for provider in self.routing.providers():
            with suppress(UpstreamFailed, RateLimited):
                if provider.upstream.base_url and self.routing.takes_unlisted_names(provider):
                    names += [name for name in await provider.listing() if self.routing.find_provider(name) is provider]
        return list(dict.fromkeys(names))

    def price(self, name: str, usage: Usage) -> float | None:
        """In USD; None where no price is known."""
        try:
            tariff = self._tariffs[name]
        except KeyError:
            tariff = self._tariffs[name] = self._tariff(name)
        return tariff.charge(usage)

    async def embed(self, name: str, texts: Sequence[str]) -> tuple[NDArray[np.float32], Usage]:
        return await embed(*await self._embedding_model(name), texts)

    async def embed_batches(
        self, name: str, inputs: Sequence[Input], params: Mapping[str, Any]
    ) -> AsyncIterator[Batch]:
        """For a caller, with retries. No other model stands in, since its vectors would not be comparable."""
        upstream, upstream_name = await self._embedding_model(name)
        async for batch in embed_batches(upstream, upstream_name, inputs, params, self._settings.upstream_retries):
            yield batch

    def embedding_batch(self, name: str) -> int:
        return self.routing.provider(name).upstream.kind.embedding_batch

    async def warm(self) -> None:
        """Do the slow imports and loads before the first turn needs them. That turn reports whatever fails here."""
        try:
            # A vocabulary takes tens of megabytes, so none is loaded on a guess.
            if self._default or (self.routing.catch_all and self.routing.catch_all.upstream.kind.name == "openai"):
                await self._base_counter(self._default or DEFAULT_MODEL)
            await asyncio.to_thread(load_catalog)
            for provider in self.routing.providers():
                await provider.upstream.connect()
        except LongtalkError as error:
            log.warning("%s", error.message)

    async def aclose(self) -> None:
        await self._single_flight.cancel()
        for provider in self.routing.providers():
            await provider.aclose()

    async def _facts(self, name: str) -> Facts:
        """What is known of a model, with what its provider lists if it can be asked."""
        provider, facts = self.routing.find_provider(name), self.routing.known_facts(name)
        with suppress(LongtalkError):
            if provider and provider.upstream.base_url:
                return await provider.facts(self.routing.entry(name).upstream_name or name, facts)
        return facts

    async def _embedding_model(self, name: str) -> tuple[Upstream, str]:
        upstream = self.routing.provider(name).upstream
        if name not in self._tariffs:
            self._tariffs[name] = await asyncio.to_thread(self._tariff, name)
        return upstream, self.routing.entry(name).upstream_name or name

    def _when_gone(self, name: str, refusal: LongtalkError) -> LongtalkError:
        """A model that the operator chose, or that its maker has retired, is not the caller's mistake."""
        facts = self.routing.known_facts(name)
        said = " ".join(filter(None, [refusal.message, retirement(name, facts), advice(name, facts)]))
        if facts.is_retired or name == self._default or name in self.routing.configured_names():
            return Misconfigured(said, code="model_unavailable")
        return InvalidRequest(said, code=refusal.code, param="model")

    async def _find_default(self) -> str:
        choices: Sequence[str] = list(dict.fromkeys(self.routing.configured_names()))
        if provider := self.routing.catch_all:
            if provider.upstream.base_url is None:
                raise Misconfigured(NO_PROVIDER)
            if provider.upstream.kind.name == "openai":
                return DEFAULT_MODEL
            choices = list(await provider.listing()) or choices
        chat_models = [name for name in choices if "embed" not in name.lower()]
        if len(chat_models) == 1:
            return chat_models[0]
        some = f", such as {', '.join(chat_models[:5])}" if chat_models else ""
        raise Misconfigured(f"There is no default model. Set LONGTALK_MODEL, or name a `model` in the request{some}.")

    async def _load(self, name: str) -> Model:
        provider, entry = self.routing.provider(name), self.routing.entry(name)
        upstream, upstream_name = provider.upstream, entry.upstream_name or name
        window = entry.context_window or self._settings.context_window
        outage = None
        if window is None and upstream.base_url and not upstream.kind.hosted:
            try:
                window = await provider.window(upstream_name)
            except (UpstreamFailed, RateLimited) as error:
                outage = error
        facts = self.routing.known_facts(name)
        if upstream.kind.name == "anthropic" and not facts.max_output_tokens:  # A model newer than this release.
            facts = await self._facts(name)
        if "api" not in entry.model_fields_set and (api := self.routing.api_of(provider)):
            entry = entry.model_copy(update={"api": api})
        profile = profile_for(self.routing.known_as(name), upstream.kind, entry, facts)
        listed = await asyncio.to_thread(look_up, self.routing.known_as(name), upstream.base_url)
        whole = listed.context_window if listed else None
        if whole and facts.max_input_tokens and facts.max_input_tokens < whole and not profile.max_input_tokens:
            profile = profile.model_copy(update={"max_input_tokens": facts.max_input_tokens})
        window = window or profile.context_window or whole or facts.max_input_tokens
        if window is None:
            raise outage or await self._unknown_window(name, provider)
        counter, fixed = await self._base_counter(name), frozenset(entry.model_fields_set)
        self._models[name] = model = Model(
            name,
            upstream_name,
            upstream,
            profile,
            window,
            counter,
            fixed=fixed,
            when_gone=partial(self._when_gone, name),
        )
        return model

    async def _unknown_window(self, name: str, provider: Discovery) -> LongtalkError:
        if provider.upstream.base_url is None:
            return Misconfigured(NO_PROVIDER)
        mend = f'Set LONGTALK_CONTEXT_WINDOW, or context_window under [models."{name}"] in longtalk.toml.'
        if name not in self.routing.configured_names():
            with suppress(UpstreamFailed, RateLimited):
                if (listing := await provider.listing()) and name not in listing:
                    unlisted = f"{provider.upstream.label} lists no model {name!r}. If it does serve it, its window"
                    return InvalidRequest(f"{unlisted} is needed. {mend}", code="model_not_found", param="model")
        return Misconfigured(f"The context window of {name!r} is not known, and its provider does not tell. {mend}")

    async def _base_counter(self, name: str) -> TokenCounter:
        name = name[: LONGEST_NAME + 1]
        if counter := self._counters.get(name):
            return counter
        source = self._tokenizer_source(name)
        if source is None:
            counter = await asyncio.to_thread(_load_builtin, self.routing.known_as(name))
        elif (counter := self._tokenizers.get(source)) is None:
            loading = self._single_flight.join(
                f"tokenizer {source}", lambda: asyncio.to_thread(_load_tokenizer, source)
            )
            counter = self._tokenizers[source] = await loading
        self._counters[name] = counter
        return counter

    def _tokenizer_source(self, name: str) -> str | None:
        settings, routing = self._settings, self.routing
        if settings.model:
            is_default = name == settings.model
        else:
            is_default = routing.find_provider(name) is routing.catch_all and not openai_counter(routing.known_as(name))
        return routing.entry(name).tokenizer or (settings.tokenizer if is_default else None)

    def _tariff(self, name: str) -> Tariff:
        name = self.routing.served_as(name)
        price, provider = self.routing.entry(name).price, self.routing.find_provider(name)
        if price or (provider and provider.upstream.kind.free):
            return Tariff(price, None)
        listed = look_up(self.routing.known_as(name), provider.upstream.base_url if provider else None)
        return Tariff(None, listed, self.routing.known_facts(name))


def _load_builtin(name: str) -> TokenCounter:
    counter = openai_counter(name) or EstimateCounter()
    counter.text("The vocabulary loads on first use.")
    return counter


def _load_tokenizer(source: str) -> TokenCounter:
    from service.tokens.huggingface import HuggingFaceCounter

    return HuggingFaceCounter.load(source)
