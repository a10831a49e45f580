"""`longtalk eval cost`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.commands import StrategyName
from service.conversation.errors import InvalidRequest, Misconfigured
from service.providers.retirement import DEFAULT_MODEL

if TYPE_CHECKING:
    from service.evaluation.bills import Bill, Bills, Pricing

_USUAL_SHORTEST_PREFIX = 1024
"""Tokens. Most providers cache no shorter prefix."""
_SMALL_HISTORY = 1000
"""Tokens. The default cap, which most transcripts are long enough to outgrow."""


def cost(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="JSON Lines, each with `messages`; may be gzipped.")
    ],
    history: Annotated[
        int | None,
        typer.Option(
            min=0, max=10_000_000, help="The cap on history, in tokens.", show_default="1000, without --prompt"
        ),
    ] = None,
    prompt: Annotated[int | None, typer.Option(min=1, max=10_000_000, help="The cap on the whole prompt.")] = None,
    strategy: Annotated[list[StrategyName] | None, typer.Option(help="May be repeated.", show_default="all")] = None,
    first: Annotated[
        int | None, typer.Option(min=1, help="Replay only until the history has this many tokens.")
    ] = None,
    model: Annotated[str, typer.Option(help="Whose tokens and prices count. It is not called.")] = DEFAULT_MODEL,
    cached_price: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Of cached input, as a part of the full.", show_default="the model's"),
    ] = None,
) -> None:
    """Replay transcripts under each strategy, and compare what they cost and which identifiers they forget."""
    import asyncio
    from dataclasses import replace

    given = {"max_history_tokens": history, "max_prompt_tokens": prompt}
    caps = {name: cap for name, cap in given.items() if cap is not None} or {"max_history_tokens": _SMALL_HISTORY}
    bills, pricing = asyncio.run(replay_file(file, caps, list(dict.fromkeys(strategy or StrategyName)), first, model))
    _print_tokens(bills, caps)
    _print_costs(bills, pricing, replace(pricing, is_cached=True, cached_price=cached_price))
    print_identifiers(bills)
    typer.echo(f"Replies are the transcripts'. Summaries were scripted, at their full length. Prices are {model}'s.")


async def replay_file(
    file: Path, caps: Mapping[str, int], strategies: Sequence[StrategyName], first: int | None, model: str
) -> tuple[Mapping[str, "Bills"], "Pricing"]:
    from collections import defaultdict
    from functools import partial

    from rich.console import Console
    from rich.progress import Progress

    from service.app import open_services
    from service.conversation.options import ContextOptions
    from service.conversation.replies import Usage
    from service.conversation.settings import load_settings
    from service.evaluation import cost
    from service.evaluation.bills import Pricing
    from service.evaluation.harness import open_harness
    from service.evaluation.rows import read_rows

    settings = load_settings()
    bills: dict[str, list[list[Bill]]] = defaultdict(list)
    async with open_harness(settings, open_services, model) as harness:
        models, summary_model = harness.services.models, settings.summary_model or model
        for name in (model, summary_model):
            if models.price(name, Usage()) is None:
                raise Misconfigured(f'{name} has no known price. Set `price` under [models."{name}"] in longtalk.toml.')
        counter = await models.counter(model)
        plans = [cost.plan(transcript, counter, first) for transcript in read_rows(file, cost.Transcript)]
        if not (plans := [each for each in plans if each.turns]):
            raise InvalidRequest(f"{file} holds no message that an assistant answers.")
        with Progress(console=Console(stderr=True)) as progress:
            task = progress.add_task("Replaying", total=len(strategies) * sum(len(each.turns) for each in plans))
            for planned in plans:
                bills[cost.EVERYTHING].append(cost.send_everything(planned, counter))
                bills[cost.EVERY_TURN].append(cost.summarise_every_turn(planned, counter, settings, min(caps.values())))
                for each in strategies:
                    advance = partial(progress.advance, task)
                    context = ContextOptions.model_validate({"strategy": each.value, "recall_scope": "session", **caps})
                    bills[each.value].append(await cost.replay(harness, planned, context, advance))
    return bills, Pricing(partial(models.price, model), partial(models.price, summary_model))


def _print_tokens(bills: Mapping[str, "Bills"], caps: Mapping[str, int]) -> None:
    from statistics import mean

    from rich.console import Console
    from rich.table import Table

    from service.evaluation.cost import EVERYTHING

    def tokens(name: str) -> int:
        return sum(bill.tokens for each in bills[name] for bill in each)

    def carried(name: str) -> float:
        return mean(each[-1].carried for each in bills[name])

    size = f"{len(bills[EVERYTHING]):,} conversations, {sum(map(len, bills[EVERYTHING])):,} turns"
    headings = ("billed", "of them Longtalk's own", "history in the last prompt")
    capped = ", ".join(f"{name} {cap:,}" for name, cap in caps.items())
    table = Table("", *headings, title=f"Tokens: {size}, {capped}")
    for name, own in bills.items():
        table.add_row(
            name,
            f"{tokens(name):,}{_change(tokens(name), tokens(EVERYTHING))}",
            f"{sum(bill.own_tokens for each in own for bill in each):,}",
            f"{carried(name):,.0f}{_change(carried(name), carried(EVERYTHING))}",
        )
    Console().print(table)


def _print_costs(bills: Mapping[str, "Bills"], uncached: "Pricing", cached: "Pricing") -> None:
    from dataclasses import replace
    from statistics import mean

    from rich.console import Console
    from rich.table import Table

    from service.evaluation.cost import EVERYTHING

    everything = bills[EVERYTHING]
    pricings = {
        "no prefix cache": uncached,
        "any prefix cached": cached,
        f"only prefixes from {_USUAL_SHORTEST_PREFIX:,} tokens": replace(
            cached, shortest_prefix=_USUAL_SHORTEST_PREFIX
        ),
    }
    for title, pricing in pricings.items():
        table = Table("", "USD", "cheaper than everything from", title=f"Cost: {title}")
        baseline = pricing.by_turn(everything)[-1]
        for name, own in bills.items():
            total, since = pricing.by_turn(own)[-1], "" if own is everything else "not within this file"
            if (turn := pricing.break_even(own, everything)) is not None:
                length = mean(each[turn].carried for each in everything if turn < len(each))
                since = f"turn {turn + 1:,}, {length:,.0f} tokens"
            table.add_row(name, f"{total:.4f}{_change(total, baseline)}", since)
        Console().print(table)


def print_identifiers(bills: Mapping[str, "Bills"]) -> None:
    """Nothing is printed for transcripts whose calls need no identifier from a prompt that was cut."""
    from rich.console import Console
    from rich.table import Table

    from service.evaluation.bills import identifier_score, relative_bills
    from service.evaluation.cost import EVERY_TURN, EVERYTHING

    scores = {name: identifier_score(own) for name, own in bills.items() if name not in (EVERYTHING, EVERY_TURN)}
    if not any(needed for _, needed in scores.values()):
        return
    caption = (
        "Of the recorded calls that use an earlier identifier after a cut, those whose prompt held them all. This is "
        "not a solve rate. The bill is input, with cached input at a tenth, against sending everything."
    )
    table = Table("", "identifiers", "calls", "bill", "median conversation's", title="Tool calls", caption=caption)
    for name, (held, needed) in scores.items():
        total, middle = relative_bills(bills[name], bills[EVERYTHING])
        table.add_row(name, f"{held / needed:.3f}" if needed else "", f"{needed:,}", f"{total:.2f}", f"{middle:.2f}")
    Console().print(table)


def _change(amount: float, baseline: float) -> str:
    return f" ({amount / baseline - 1:+.1%})" if baseline and amount != baseline else ""
