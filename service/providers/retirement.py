"""What an operator is told of a model that has been, or will be, shut down."""

import orjson

from service.providers.facts import Facts, facts_for

DEFAULT_MODEL = "gpt-6-luna"
"""OpenAI's cheapest current model."""
_MOST_HOPS = 5


def successor_of(facts: Facts) -> str | None:
    """A model that is not itself due to go, if one is known."""
    name = facts.successor
    for _ in range(_MOST_HOPS):
        if name is None or not (following := facts_for(name)).retires:
            return name or (DEFAULT_MODEL if facts.maker == "openai" and facts.retires else None)
        name = following.successor
    return None


def retirement(name: str, facts: Facts) -> str:
    return f"{name} {'was retired' if facts.is_retired else 'retires'} on {facts.retires}." if facts.retires else ""


def advice(name: str, facts: Facts) -> str:
    setting = orjson.dumps({name: successor_of(facts) or "ANOTHER-MODEL"}).decode()
    return f"To serve its sessions and callers with another model, set LONGTALK_SUCCESSORS='{setting}'."
