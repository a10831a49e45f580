"""Model profiles, put together from `profiles.toml` and the operator's overrides."""

import re
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from service.conversation.settings.providers import ModelEntry, Profile


@dataclass(frozen=True, slots=True)
class Kind:
    """A make of provider. `profiles.toml` explains the fields."""

    name: str
    profile: dict[str, Any]
    address: str | None = None
    owner: str | None = None
    hosted: bool = False
    free: bool = False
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


def profile_for(name: str, kind: Kind, entry: ModelEntry) -> Profile:
    bare = name.lower().rpartition("/")[2]
    facts: dict[str, Any] = {}
    for names, family in _FAMILIES:
        if re.search(names, bare):
            facts |= family
    chosen = entry.model_dump(exclude_unset=True, include=set(Profile.model_fields))
    facts |= kind.profile | chosen
    if facts.get("reasoning"):
        facts.setdefault("summary_temperature", None)
    return Profile(**facts)
