"""What each history budget remembers under `memory`, against what it costs.

Run as `python -m benchmarks.budgets FILE --plot FILE.svg`, with a file for `longtalk eval recall`. The bill is input
tokens, Longtalk's own calls included, as a part of sending everything. The summariser is scripted.
"""

import asyncio
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from service.app import open_services
from service.conversation.settings import load_settings
from service.evaluation import cost
from service.evaluation.bills import CACHED_PRICE, input_bill
from service.evaluation.harness import open_harness
from service.evaluation.plots import write_line_plot
from service.evaluation.recall import Trial, read_conversations, score_conversation


async def run(file: Path, budgets: list[int], scored: int | None, replayed: int, plot: Path | None) -> None:
    trials = [Trial("memory", "max_history_tokens", budget) for budget in budgets]
    points = {}
    async with open_harness(load_settings(), open_services, "gpt-4o-mini") as harness:
        for chat in islice(read_conversations(file), scored):
            await score_conversation(harness, chat, trials, lambda: None)
        counter = await harness.services.models.counter(harness.model)
        chats = islice(read_conversations(file), replayed)
        plans = [cost.plan(cost.Transcript(messages=each.messages), counter, None) for each in chats]
        everything = [bill for each in plans for bill in cost.send_everything(each, counter)]
        print("budget  score  bill with a cache  without  repeated prefix, once folded")
        for trial in trials:
            context = trial.options.context
            bills = [bill for each in plans for bill in await cost.replay(harness, each, context, lambda: None)]
            cached, plain = (input_bill(bills, price) / input_bill(everything, price) for price in (CACHED_PRICE, 1))
            folded = [own.chat for own, whole in zip(bills, everything, strict=True) if whole.carried > trial.budget]
            repeated = sum(each.cached_tokens for each in folded) / max(sum(each.prompt_tokens for each in folded), 1)
            score = trial.score() if trial.answered else 0
            print(f"{trial.budget:6}  {score:.3f}  {cached:17.2f}  {plain:7.2f}  {repeated:.1%}", flush=True)
            points[f"{trial.budget:,} tokens"] = [(cached, score)]
    if plot:
        labels = {
            "x_label": "bill with a prefix cache, as a part of sending everything",
            "y_label": "evidence in prompt",
        }
        print(write_line_plot(plot, points | {"send everything": [(1, 1)]}, title="Memory against bill", **labels))


def main(
    file: Path,
    budget: Annotated[list[int] | None, typer.Option(help="May be repeated.")] = None,
    scored: Annotated[int | None, typer.Option(help="Conversations whose questions are asked; all by default.")] = None,
    replayed: Annotated[int, typer.Option(help="Conversations that are replayed turn by turn for the bill.")] = 3,
    plot: Path | None = None,
) -> None:
    asyncio.run(run(file, budget or [2000, 4000, 8000, 16_000, 32_000, 64_000], scored, replayed, plot))


if __name__ == "__main__":
    typer.run(main)
