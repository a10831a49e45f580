"""What a provider's refusals teach about how a model must be called.

A change is tried on the refused call first, and kept only if the provider then accepts it. A refused parameter is
remembered together with its value, so one caller's odd value costs nobody else theirs.
"""

import re
from collections.abc import Iterator
from typing import Any

from cachetools import TTLCache

from service.conversation.settings.providers import Profile
from service.providers.refusals import Refusal
from service.tokens.fields import compact

Omission = tuple[str, int]
"""A parameter's path in a request's body, and a hash of its value."""

_REMEMBERED_SECONDS = 6 * 3600  # As long as a window that the provider stated.
_MOST_REMEMBERED = 256
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_OPTIONAL = (
    *_SAMPLING,
    *("seed", "stream_options", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_retention", "service_tier"),
    *("user", "safety_identifier", "verbosity", "text.verbosity", "include", "thinking.block_binding", "thinking"),
    *("reasoning_effort", "reasoning.effort", "reasoning.summary", "output_config.effort"),
)
"""Tuning and hints: the reply is still what was asked for without them."""

_UNSUPPORTED = re.compile(
    r"unsupported|not? (?:longer )?support|(?:does not|doesn't) (?:support|accept)|deprecated|unknown|unrecogni[sz]ed"
    r"|unexpected|not (?:permitted|allowed)|extra_forbidden|only .{0,30}(?:allowed|supported)|must be verified",
    re.IGNORECASE,
)
_ALTERNATION = re.compile(r"roles must alternate|successive user or assistant|after role 'tool'", re.IGNORECASE)
_RESPONSES_ONLY = re.compile(
    r"\b(?:use|supported in|only with) (?:the )?(?:/?v1/responses|Responses API)", re.IGNORECASE
)
_MARKER = re.compile(r"cache_control|prompt_cache_(?:options|breakpoint)")
_OTHER_CAP = re.compile(r"max_(?:completion_)?tokens")
_LARGEST_CAP = re.compile(
    r"max_tokens: \d+ > (\d{2,9})|range of max_tokens (?:is|should be) \[1, ?(\d{2,9})\]", re.IGNORECASE
)
_STRICT_LIMIT = re.compile(r"too complex|too many (?:strict|optional|union)|not support strict", re.IGNORECASE)


def changed_profile(refusal: Refusal, profile: Profile, fixed: frozenset[str]) -> Profile | None:
    """The profile that the refusal asks for. `fixed` names the fields that the operator has set."""
    unsupported = refusal.says(_UNSUPPORTED)
    change: dict[str, Any] = {}
    if refusal.says(_ALTERNATION):  # A name does not always show a strict template.
        change = {"formatter": "alternating"}
    elif refusal.says(_RESPONSES_ONLY) and "api" not in fixed:
        change = {"api": "responses"}
    elif profile.always_cap and (largest := refusal.says(_LARGEST_CAP)):
        change = {"max_output_tokens": min(int(largest[1] or largest[2]), profile.max_output_tokens or 10**9)}
    elif unsupported and _MARKER.search(f"{refusal.param} {refusal.text}"):
        change = {"prefix_cache": "automatic"}
    elif unsupported and (named := _OTHER_CAP.search(refusal.text)) and named[0] == profile.cap_parameter:
        change = {"cap_parameter": "max_completion_tokens" if named[0] == "max_tokens" else "max_tokens"}
    is_new = any(getattr(profile, name) != value for name, value in change.items())
    return profile.model_copy(update=change) if is_new else None


def without_sampling(params: dict[str, Any], profile: Profile) -> dict[str, Any]:
    """Without the parameters that the model is known to refuse."""
    if profile.sampling == "always" or (
        profile.sampling == "without_reasoning" and params.get("reasoning_effort") == "none"
    ):
        return params
    return {name: value for name, value in params.items() if name not in _SAMPLING}


class RefusedParameters:
    """The optional parameters that one model has refused."""

    def __init__(self) -> None:
        self._known: TTLCache[Omission, bool] = TTLCache(_MOST_REMEMBERED, _REMEMBERED_SECONDS)
        self._has_learnt = False

    def named_by(self, refusal: Refusal, body: dict[str, Any]) -> Omission | None:
        sent = dict(_optional_in(body))
        if "strict" in sent and refusal.says(_STRICT_LIMIT):
            return "strict", sent["strict"]
        if not refusal.says(_UNSUPPORTED):
            return None
        said = f"`{refusal.param}` {refusal.text}"
        mentions = [(found.end(), -len(path), path) for path in sent if (found := _mention(path, said))]
        # In "thinking.block_binding: not permitted", the parameter meant is the longer one.
        mentions = [each for each in mentions if not any(other.startswith(f"{each[2]}.") for *_, other in mentions)]
        return (path := min(mentions)[2], sent[path]) if mentions else None

    def remember(self, omissions: set[Omission]) -> None:
        self._known.update(dict.fromkeys(omissions, True))
        self._has_learnt = True

    def remove(self, body: dict[str, Any], also: set[Omission]) -> None:
        if not (self._has_learnt or also):
            return
        for path, value in list(_optional_in(body)):
            if (path, value) not in also and (path, value) not in self._known:
                continue
            outer, _, inner = path.partition(".")
            if path == "strict":
                body["tools"] = [{key: each[key] for key in each if key != "strict"} for each in body["tools"]]
            elif inner and (rest := {key: each for key, each in body[outer].items() if key != inner}):
                body[outer] = rest
            else:
                body.pop(outer, None)


def _optional_in(body: dict[str, Any]) -> Iterator[Omission]:
    # A model may take a parameter at one effort and refuse it at another.
    effort = compact([body.get("reasoning_effort"), body.get("reasoning")])
    for path in _OPTIONAL:
        outer, _, inner = path.partition(".")
        value = body.get(outer)
        if inner:
            value = value.get(inner) if isinstance(value, dict) else None
        if value is not None:
            is_an_id = path in ("user", "safety_identifier", "prompt_cache_key", "seed")
            yield path, hash((effort, None if is_an_id else compact(value)))
    tools = body.get("tools")
    if isinstance(tools, list) and any(
        isinstance(tool, dict) and "input_schema" in tool and "strict" in tool for tool in tools
    ):
        yield "strict", hash(compact(tools))


def _mention(path: str, said: str) -> re.Match[str] | None:
    name = path.rpartition(".")[2]
    is_a_word = name in ("user", "include", "summary")  # These count only where they are set off as a name.
    return re.search(rf"""[`'".]{name}[`'"]""" if is_a_word else rf"\b{name}\b", said)
