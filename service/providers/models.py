"""The models that this service can use: who serves each name, and what is known of it."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from service.concurrency.single_flight import SingleFlight
from service.conversation.errors import InvalidRequest, LongtalkError, Misconfigured, RateLimited, UpstreamFailed
from service.conversation.replies import Usage
from service.conversation.settings.providers import ModelEntry, ProviderSettings
from service.providers.catalog import Tariff, load_catalog, look_up
from service.providers.discovery import Discovery
from service.providers.embeddings import Batch, Input, embed, embed_batches
from service.providers.facts import NO_FACTS, Facts, facts_for
from service.providers.model import Model
from service.providers.profiles import profile_for
from service.providers.retirement import DEFAULT_MODEL, advice, retirement
from service.providers.upstream import NO_PROVIDER, Upstream
from service.tokens.counter import TokenCounter
from service.tokens.estimate import EstimateCounter
from service.tokens.openai import openai_counter

OPENAI_URL = "https://api.openai.com/v1"
_MOST_NAMES = 512
_LONGEST_NAME = 256
_NO_ENTRY = ModelEntry()

log = logging.getLogger(__name__)


class Models:
    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        self._named = {
            name: Discovery(
                Upstream(
                    settings,
                    entry.base_url,
                    os.environ.get(entry.api_key_env) if entry.api_key_env else None,
                    entry.api_key_env,
                    name=name,
                    kind=entry.kind,
                )
            )
            for name, entry in settings.providers.items()
        }
        self._catch_all = self._choose_catch_all()
        self._default = settings.model and self._served_as(settings.model)
        self._models: LRUCache[str, Model] = LRUCache(_MOST_NAMES)
        self._tariffs: LRUCache[str, Tariff] = LRUCache(_MOST_NAMES)
        self._counters: LRUCache[str, TokenCounter] = LRUCache(_MOST_NAMES)
        self._tokenizers: dict[str, TokenCounter] = {}
        self._single_flight: SingleFlight[Any] = SingleFlight()

    async def name(self, requested: str | None) -> str:
        """The name of the model that a caller gets. "default" is for clients that must name one."""
        if requested is None or (requested == "default" and requested not in self._settings.models):
            self._default = self._default or self._served_as(await self._find_default())
            return self._default
        requested = self._served_as(requested)
        if requested not in self._models:
            self._provider(requested)
        return requested

    async def get(self, name: str) -> Model:
        """A name that has a successor gets that model."""
        name = self._served_as(name)
        try:
            return self._models[name]
        except KeyError:
            model: Model = await self._single_flight.join(f"model {name}", lambda: self._load(name))
            return model

    async def counter(self, name: str) -> TokenCounter:
        """For any name, configured or not."""
        name = self._served_as(name)
        model = self._models.get(name)
        return model.counter if model else await self._base_counter(name)

    def fallbacks(self, name: str) -> tuple[str, ...]:
        """The models to try in order when this one fails."""
        return self._entry(self._served_as(name)).fallbacks

    async def retirement(self, name: str) -> tuple[Facts, bool] | None:
        """The facts of a model that is due to go and has no successor set, and whether its maker is who serves it."""
        facts, provider = await self._facts(name), self._find_provider(name)
        if not facts.retires or name in self._settings.successors:
            return None
        return facts, provider is not None and provider.upstream.kind.name == facts.maker

    async def _facts(self, name: str) -> Facts:
        """What is known of a model, with what its provider lists if it can be asked."""
        provider, facts = self._find_provider(name), self._known_facts(name)
        with suppress(LongtalkError):
            if provider and provider.upstream.base_url:
                return await provider.facts(self._entry(name).upstream_name or name, facts)
        return facts

    async def names(self) -> list[str]:
        """The models that callers may choose, the default first. A provider that cannot be asked adds none."""
        names = self.configured_names()
        with suppress(LongtalkError):
            names.insert(0, await self.name(None))
        for provider in self._providers():
            with suppress(UpstreamFailed, RateLimited):
                if provider.upstream.base_url and (provider is self._catch_all or self._has_patterns(provider)):
                    names += [name for name in await provider.listing() if self._find_provider(name) is provider]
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
        return self._provider(name).upstream.kind.embedding_batch

    async def warm(self) -> None:
        """Do the slow imports and loads before the first turn needs them. That turn reports whatever fails here."""
        try:
            # A vocabulary takes tens of megabytes, so none is loaded on a guess.
            if self._default or (self._catch_all and self._catch_all.upstream.kind.name == "openai"):
                await self._base_counter(self._default or DEFAULT_MODEL)
            await asyncio.to_thread(load_catalog)
            for provider in self._providers():
                await provider.upstream.connect()
        except LongtalkError as error:
            log.warning("%s", error.message)

    async def aclose(self) -> None:
        await self._single_flight.cancel()
        for provider in self._providers():
            await provider.aclose()

    def _choose_catch_all(self) -> Discovery | None:
        """The provider of every name that no other takes."""
        settings = self._settings
        key = settings.openai_api_key.get_secret_value() if settings.openai_api_key else None
        base_url = settings.openai_base_url or (OPENAI_URL if key else None)
        if base_url or not self._named:
            # With no provider at all, prompts can still be built for users who call the model themselves.
            return Discovery(Upstream(settings, base_url, key, "OPENAI_API_KEY"))
        [(name, entry), *others] = settings.providers.items()
        has_models = entry.models or any(model.provider for model in settings.models.values())
        return None if others or has_models else self._named[name]

    def _providers(self) -> list[Discovery]:
        return list(dict.fromkeys(filter(None, [self._catch_all, *self._named.values()])))

    def _has_patterns(self, provider: Discovery) -> bool:
        entries = self._settings.providers
        return any("*" in "".join(entries[name].models) for name, each in self._named.items() if each is provider)

    async def _embedding_model(self, name: str) -> tuple[Upstream, str]:
        upstream = self._provider(name).upstream
        if name not in self._tariffs:
            self._tariffs[name] = await asyncio.to_thread(self._tariff, name)
        return upstream, self._entry(name).upstream_name or name

    def _served_as(self, name: str) -> str:
        while name in self._settings.successors:
            name = self._settings.successors[name]
        return name

    def _known_facts(self, name: str) -> Facts:
        provider = self._find_provider(name)
        return NO_FACTS if provider and provider.upstream.kind.free else facts_for(self._known_as(name))

    def _when_gone(self, name: str, refusal: LongtalkError) -> LongtalkError:
        """A model that the operator chose, or that its maker has retired, is not the caller's mistake."""
        facts = self._known_facts(name)
        said = " ".join(filter(None, [refusal.message, retirement(name, facts), advice(name, facts)]))
        if facts.is_retired or name == self._default or name in self.configured_names():
            return Misconfigured(said, code="model_unavailable")
        return InvalidRequest(said, code=refusal.code, param="model")

    def _entry(self, name: str) -> ModelEntry:
        return self._settings.models.get(name, _NO_ENTRY)

    def _known_as(self, name: str) -> str:
        entry = self._entry(name)
        return entry.same_as or entry.upstream_name or name

    def _find_provider(self, name: str) -> Discovery | None:
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            return None
        if chosen := self._entry(name).provider:
            return self._named[chosen]
        for provider, entry in self._settings.providers.items():
            if any(fnmatchcase(name, pattern) for pattern in entry.models):
                return self._named[provider]
        return self._catch_all

    def _provider(self, name: str) -> Discovery:
        if provider := self._find_provider(name):
            return provider
        raise InvalidRequest(
            f"No configured provider serves the model {name[:_LONGEST_NAME]!r}. GET /v1/models lists the choices, and "
            "LONGTALK_SUCCESSORS lets another model take the place of one that has gone.",
            code="model_not_found",
            param="model",
        )

    def configured_names(self) -> list[str]:
        settings = self._settings
        listed = [name for entry in settings.providers.values() for name in entry.models if "*" not in name]
        return [name for name in (settings.model, *settings.models, *listed) if name and self._find_provider(name)]

    async def _find_default(self) -> str:
        choices: Sequence[str] = list(dict.fromkeys(self.configured_names()))
        if provider := self._catch_all:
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
        provider, entry = self._provider(name), self._entry(name)
        upstream, upstream_name = provider.upstream, entry.upstream_name or name
        window = entry.context_window or self._settings.context_window
        outage = None
        if window is None and upstream.base_url and not upstream.kind.hosted:
            try:
                window = await provider.window(upstream_name)
            except (UpstreamFailed, RateLimited) as error:
                outage = error
        facts = self._known_facts(name)
        if upstream.kind.name == "anthropic" and not facts.max_output_tokens:  # A model newer than this release.
            facts = await self._facts(name)
        if "api" not in entry.model_fields_set and (api := self._api_of(provider)):
            entry = entry.model_copy(update={"api": api})
        profile = profile_for(self._known_as(name), upstream.kind, entry, facts)
        listed = await asyncio.to_thread(look_up, self._known_as(name), upstream.base_url)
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

    def _api_of(self, provider: Discovery) -> str | None:
        return next(
            (self._settings.providers[name].api for name, each in self._named.items() if each is provider), None
        )

    async def _unknown_window(self, name: str, provider: Discovery) -> LongtalkError:
        if provider.upstream.base_url is None:
            return Misconfigured(NO_PROVIDER)
        mend = f'Set LONGTALK_CONTEXT_WINDOW, or context_window under [models."{name}"] in longtalk.toml.'
        if name not in self.configured_names():
            with suppress(UpstreamFailed, RateLimited):
                if (listing := await provider.listing()) and name not in listing:
                    unlisted = f"{provider.upstream.label} lists no model {name!r}. If it does serve it, its window"
                    return InvalidRequest(f"{unlisted} is needed. {mend}", code="model_not_found", param="model")
        return Misconfigured(f"The context window of {name!r} is not known, and its provider does not tell. {mend}")

    async def _base_counter(self, name: str) -> TokenCounter:
        name = name[: _LONGEST_NAME + 1]
        if counter := self._counters.get(name):
            return counter
        source = self._tokenizer_source(name)
        if source is None:
            counter = await asyncio.to_thread(_load_builtin, self._known_as(name))
        elif (counter := self._tokenizers.get(source)) is None:
            loading = self._single_flight.join(
                f"tokenizer {source}", lambda: asyncio.to_thread(_load_tokenizer, source)
            )
            counter = self._tokenizers[source] = await loading
        self._counters[name] = counter
        return counter

    def _tokenizer_source(self, name: str) -> str | None:
        settings = self._settings
        if settings.model:
            is_default = name == settings.model
        else:
            is_default = self._find_provider(name) is self._catch_all and not openai_counter(self._known_as(name))
        return self._entry(name).tokenizer or (settings.tokenizer if is_default else None)

    def _tariff(self, name: str) -> Tariff:
        name = self._served_as(name)
        price, provider = self._entry(name).price, self._find_provider(name)
        if price or (provider and provider.upstream.kind.free):
            return Tariff(price, None)
        listed = look_up(self._known_as(name), provider.upstream.base_url if provider else None)
        return Tariff(None, listed, self._known_facts(name))


def _load_builtin(name: str) -> TokenCounter:
    counter = openai_counter(name) or EstimateCounter()
    counter.text("The vocabulary loads on first use.")
    return counter


def _load_tokenizer(source: str) -> TokenCounter:
    from service.tokens.huggingface import HuggingFaceCounter

    return HuggingFaceCounter.load(source)
