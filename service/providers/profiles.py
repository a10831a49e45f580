"""Model profiles, put together from the known facts, `profiles.toml` and the operator's overrides."""

import re
import tomllib
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from service.conversation.frozen import frozen
from service.conversation.settings.providers import ModelEntry, Profile
from service.providers.facts import NO_FACTS, Facts


@frozen
class Kind:
    """A make of provider. `profiles.toml` explains the fields."""

    name: str
    profile: dict[str, Any]
    address: str | None = None
    owner: str | None = None
    hosted: bool = False
    free: bool = False
    has_responses: bool = False
    takes_cache_hints: bool = False
    embedding_batch: int = 64


_DATA = tomllib.loads(files("service.providers").joinpath("profiles.toml").read_text("utf-8"))
_FAMILIES = [(family.pop("names"), family) for family in _DATA["families"]]
KINDS = {name: Kind(name, **facts) for name, facts in _DATA["kinds"].items()}
GENERIC = KINDS["generic"]


def kind_at(base_url: str) -> Kind:
    host = urlsplit(base_url).netloc.lower()
    return next((kind for kind in KINDS.values() if kind.address and re.search(kind.address, host)), GENERIC)


def kind_owning(owner: object) -> Kind:
    return next((kind for kind in KINDS.values() if kind.owner and kind.owner == owner), GENERIC)


def profile_for(name: str, kind: Kind, entry: ModelEntry, facts: Facts = NO_FACTS) -> Profile:
    bare = name.lower().rpartition("/")[2]
    fields: dict[str, Any] = {}
    for names, family in _FAMILIES:
        if re.search(names, bare):
            fields |= family
    known = {"max_output_tokens": facts.max_output_tokens, "reasoning": facts.reasoning}
    fields |= {field: value for field, value in known.items() if value}
    wants_responses = fields.pop("api", None) == "responses" or facts.responses_only
    chosen = entry.model_dump(exclude_unset=True, include=set(Profile.model_fields))
    api = (
        chosen.get("api")
        or kind.profile.get("api")
        or ("responses" if wants_responses and kind.has_responses else "chat")
    )
    if api == "anthropic":
        fields |= {"prefix_cache": "cache_control", "logprobs": False}
    elif api == "chat" and not kind.takes_cache_hints:
        fields.pop("prefix_cache", None)
    fields |= kind.profile | chosen | {"api": api}
    if api == "anthropic":
        fields["always_cap"] = True  # That API requires one.
    if fields.get("reasoning") or fields.get("sampling", "always") != "always":
        fields.setdefault("summary_temperature", None)
    return Profile(**fields)
