"""`longtalk doctor`'s checks of the provider and its models."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace

from service.cli.doctor_live import check_live
from service.cli.findings import Finding
from service.conversation.errors import LongtalkError
from service.conversation.messages import Message
from service.conversation.replies import Call, Usage
from service.conversation.settings import Settings
from service.providers.embedders import make_embedder
from service.providers.model import Model
from service.providers.models import Models
from service.providers.retirement import advice, retirement
from service.tokens.counter import TokenCounter

_PROVIDER_SECONDS = 60
_PROBE: list[Message] = [{"role": "user", "content": "This is a test of the connection. 这是连接测试。Reply with OK."}]


async def check_models(settings: Settings, of_sessions: Sequence[str], *, live: bool) -> dict[str, Finding]:
    """`of_sessions` are the models that stored sessions name."""
    async with aclosing(Models(settings.model_copy(update={"upstream_retries": 0}))) as models:
        findings = await _default_model(settings, models)
        names = [*models.routing.configured_names(), settings.summary_model, *of_sessions]
        with suppress(LongtalkError):
            names.append(await models.name(None))
        await _add_retirements(findings, models, [name for name in dict.fromkeys(names) if name])
        if fallbacks := dict.fromkeys(name for entry in settings.models.values() for name in entry.fallbacks):
            findings["fallbacks"] = await _fallbacks(models, list(fallbacks))
        if live and findings["provider"].verdict == "ok":
            findings |= await check_live(models, await models.get(await models.name(None)))
    return findings


async def _add_retirements(findings: dict[str, Finding], models: Models, names: list[str]) -> None:
    """A date binds only the model's maker. Where another provider serves the model, it is a hint."""
    due = {name: found for name in names if (found := await models.retirement(name))}
    lines = "\n".join(f"{retirement(name, facts)} {advice(name, facts)}" for name, (facts, _) in due.items())
    if binding := {name: facts for name, (facts, is_at_maker) in due.items() if is_at_maker}:
        has_gone = any(facts.is_retired for facts in binding.values())
        findings["models"] = Finding("FAIL" if has_gone else "note", f"being shut down: {', '.join(binding)}", lines)
    elif lines:
        findings["provider"] = replace(findings["provider"], advice=f"{findings['provider'].advice}\n{lines}".strip())


async def _fallbacks(models: Models, names: list[str]) -> Finding:
    """A broken one would otherwise show only in an outage."""
    for name in names:
        try:
            await asyncio.wait_for(_probe(await models.get(await models.name(name))), _PROVIDER_SECONDS)
        except LongtalkError as error:
            return Finding("FAIL", f"{name}: {error.message}")
        except TimeoutError:
            return Finding("FAIL", f"{name}: no answer in {_PROVIDER_SECONDS} seconds")
    return Finding("ok", f"each answers: {', '.join(names)}")


async def _probe(model: Model) -> Usage:
    return (await model.complete(Call(_PROBE, model.counter.prompt(_PROBE, {}), output_cap=16))).usage


async def _default_model(settings: Settings, models: Models) -> dict[str, Finding]:
    """Each step needs the one before it, so what follows a failure is skipped."""
    findings = dict.fromkeys(("provider", "window", "tokenizer"), Finding("skip", "mend the failure first"))
    step = "provider"
    try:
        async with asyncio.timeout(_PROVIDER_SECONDS):
            name = await models.name(None)
            step = "tokenizer"
            counter = await models.counter(name)
            findings[step] = _tokenizer(counter, None)
            step = "window"
            model = await models.get(name)
            findings[step] = _window(settings, model)
            step = "provider"
            usage = await _probe(model)
            findings |= {step: Finding("ok", f"{name} answers"), "tokenizer": _tokenizer(counter, usage)}
            if settings.summary_model:
                step = "summaries"
                summariser = await models.get(settings.summary_model)
                await _probe(summariser)
                findings[step] = Finding("ok", f"{summariser.name} answers")
            step = "embedder"
            if embedder := make_embedder(settings, models):
                vectors, _ = await embedder.embed(["A test."])
                findings[step] = Finding("ok", f"{embedder.name}, {vectors.shape[1]} dimensions")
    except LongtalkError as error:
        # A window is often unknown only because the provider cannot be asked.
        is_window = "LONGTALK_CONTEXT_WINDOW" in error.message
        findings["provider" if step == "window" and not is_window else step] = Finding("FAIL", error.message)
    except TimeoutError:
        findings[step] = Finding("FAIL", f"no answer in {_PROVIDER_SECONDS} seconds", "Check OPENAI_BASE_URL.")
    return findings


def _window(settings: Settings, model: Model) -> Finding:
    seen = f"{model.window:,} tokens"
    cap = settings.defaults.context.max_prompt_tokens
    if cap and cap > model.window:
        return Finding("note", f"{seen}, less than max_prompt_tokens", "The window wins. Lower the cap, or enlarge it.")
    return Finding("ok", seen)


def _tokenizer(counter: TokenCounter, usage: Usage | None) -> Finding:
    ours = counter.prompt(_PROBE, {})
    theirs = usage.prompt_tokens if usage and not usage.estimated else None
    compared = f"; a test prompt counts {ours} here and {theirs} at the provider" if theirs else ""
    mend = "For exact counts, set LONGTALK_TOKENIZER to the model's Hugging Face repository or folder."
    if not counter.exact:
        return Finding("note", f"an estimate, which learns from reported usage{compared}", mend)
    if theirs and theirs > ours + 2:
        return Finding("note", f"{counter.name} counts too few{compared}", mend)
    return Finding("ok", f"{counter.name}{compared}")
