"""The parameters of a Chat Completions request that reach a native API as they are."""

from collections.abc import Mapping
from typing import Any

from service.conversation.errors import InvalidRequest

_CHAT_ONLY = frozenset({"functions", "function_call", "audio", "web_search_options"})
_HINTS = frozenset(
    {"frequency_penalty", "presence_penalty", "logit_bias", "seed", "prediction", "modalities", "store", "metadata"}
)


def passed_through(params: Mapping[str, Any], translated: frozenset[str], refused: frozenset[str]) -> dict[str, Any]:
    """The parameters that an adapter does not translate. Tuning that only Chat Completions has is left out."""
    if found := sorted((_CHAT_ONLY | refused) & params.keys()):
        raise InvalidRequest(
            f"`{found[0]}` is not supported on the API that this model is called through. The operator can set api = "
            '"chat" for the model.',
            code="unsupported_parameter",
            param=found[0],
        )
    return {name: value for name, value in params.items() if name not in translated and name not in _HINTS}
