"""Which provider serves each model's name, and under what name, by the operator's settings."""

import os
from fnmatch import fnmatchcase

from service.conversation.errors import InvalidRequest
from service.conversation.settings.providers import ModelEntry, ProviderEntry, ProviderSettings
from service.providers.discovery import Discovery
from service.providers.facts import NO_FACTS, Facts, facts_for
from service.providers.upstream import Upstream

OPENAI_URL = "https://api.openai.com/v1"
LONGEST_NAME = 256
_NO_ENTRY = ModelEntry()


class Routing:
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
        self.catch_all = self._choose_catch_all()

    def served_as(self, name: str) -> str:
        """The name itself, or its last successor."""
        while name in self._settings.successors:
            name = self._settings.successors[name]
        return name

    def entry(self, name: str) -> ModelEntry:
        return self._settings.models.get(name, _NO_ENTRY)

    def known_as(self, name: str) -> str:
        """The name under which its facts, counter and prices are looked up."""
        entry = self.entry(name)
        return entry.same_as or entry.upstream_name or name

    def known_facts(self, name: str) -> Facts:
        provider = self.find_provider(name)
        return NO_FACTS if provider and provider.upstream.kind.free else facts_for(self.known_as(name))

    def find_provider(self, name: str) -> Discovery | None:
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
            return None
        if chosen := self.entry(name).provider:
            return self._named[chosen]
        for provider, entry in self._settings.providers.items():
            if any(fnmatchcase(name, pattern) for pattern in entry.models):
                return self._named[provider]
        return self.catch_all

    def provider(self, name: str) -> Discovery:
        if provider := self.find_provider(name):
            return provider
        raise InvalidRequest(
            f"No configured provider serves the model {name[:LONGEST_NAME]!r}. GET /v1/models lists the choices, and "
            "LONGTALK_SUCCESSORS lets another model take the place of one that has gone.",
            code="model_not_found",
            param="model",
        )

    def providers(self) -> list[Discovery]:
        return list(dict.fromkeys(filter(None, [self.catch_all, *self._named.values()])))

    def takes_unlisted_names(self, provider: Discovery) -> bool:
        """Whether it serves names that the settings do not spell out."""
        entry = self._entry_of(provider)
        return provider is self.catch_all or (entry is not None and "*" in "".join(entry.models))

    def api_of(self, provider: Discovery) -> str | None:
        entry = self._entry_of(provider)
        return entry.api if entry else None

    def configured_names(self) -> list[str]:
        settings = self._settings
        listed = [name for entry in settings.providers.values() for name in entry.models if "*" not in name]
        return [name for name in (settings.model, *settings.models, *listed) if name and self.find_provider(name)]

    def _entry_of(self, provider: Discovery) -> ProviderEntry | None:
        return next((self._settings.providers[name] for name, each in self._named.items() if each is provider), None)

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
