"""The identifier score and bill of recorded agent runs, beside other ways to keep within the same cap.

Run as `python -m benchmarks.agent_runs FILE --prompt 16000`, or with `--history`, on a file for `longtalk eval cost`.
"""

import asyncio
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import orjson
import typer

from benchmarks.agent_runs.baselines import Run, batched_masking, last_user_message, sliding_window
from benchmarks.speed.lab import peer_python
from service.cli.commands import StrategyName
from service.cli.eval_cost import print_identifiers, replay_file
from service.context.clipping import counted
from service.conversation.messages import Message
from service.evaluation.bills import Bill
from service.evaluation.cost import Plan, PromptMeter, Transcript, plan
from service.evaluation.rows import read_rows
from service.providers.retirement import DEFAULT_MODEL
from service.tokens.openai import openai_counter

COUNTER = openai_counter(DEFAULT_MODEL)


def main(file: Path, prompt: int | None = None, history: int | None = None) -> None:
    if (prompt is None) == (history is None):
        raise typer.BadParameter("Give either --prompt or --history.")
    caps = {"max_prompt_tokens": prompt} if prompt else {"max_history_tokens": history}
    bills = dict(asyncio.run(replay_file(file, caps, [StrategyName("memory")], None, DEFAULT_MODEL))[0])
    plans = [plan(each, COUNTER, None) for each in read_rows(file, Transcript)]
    runs = [as_run(each, prompt, history) for each in plans]
    ways = {
        "sliding window": ((each, "") for run in runs for each in sliding_window(run)),
        "batched masking": ((each, "") for run in runs for each in batched_masking(run)),
        "LangChain summarisation": on_langchain("summarisation", runs),
        "LangChain context editing": on_langchain("editing", runs),
    }
    for name, prompts in ways.items():
        bills[name], over = [], 0
        for planned, run in zip(plans, runs, strict=True):
            bills[name].append(list(billed(planned, run, prompts)))
            fixed = COUNTER.prompt(system_of(planned), {})
            sizes = [bill.chat.prompt_tokens - fixed for bill in bills[name][-1]]
            over += sum(size > limit for size, (_, limit) in zip(sizes, run.calls, strict=True))
        typer.echo(f"{name}: {over:,} of {sum(len(run.calls) for run in runs):,} prompts were over the cap")
    print_identifiers(bills)


def system_of(planned: Plan) -> list[Message]:
    return [{"role": "system", "content": planned.system}] if planned.system else []


def as_run(planned: Plan, prompt: int | None, history: int | None) -> Run:
    """A cap on history leaves the open turn out, as Longtalk's does."""
    messages, ends = [each.body for each in planned.greeting], []
    for turn in planned.turns:
        messages += [each.body for each in turn.asked]
        ends.append(len(messages))
        messages += [each.body for each in turn.replies]
    tokens = [COUNTER.message(each) for each in messages]
    if prompt:
        return Run(messages, tokens, [(end, prompt - COUNTER.prompt(system_of(planned), {})) for end in ends])
    return Run(
        messages, tokens, [(end, history + sum(tokens[last_user_message(messages[:end]) : end])) for end in ends]
    )


def billed(planned: Plan, run: Run, prompts: Iterator[tuple[list[Message], str]]) -> Iterator[Bill]:
    """Takes this run's prompts from `prompts`, each with the text that a summariser read for it."""
    meter = PromptMeter(COUNTER)
    for turn, (end, _) in zip(planned.turns, run.calls, strict=True):
        kept, read = next(prompts)
        messages = system_of(planned) + kept
        tokens = COUNTER.overhead({}) + sum(counted(each, COUNTER).tokens for each in messages)
        bill = meter.bill(turn, messages, tokens, len(messages), is_cut=kept != run.messages[:end])
        yield replace(bill, summary_input=COUNTER.text(read))


def on_langchain(way: str, runs: Iterable[Run]) -> Iterator[tuple[list[Message], str]]:
    command = [peer_python("langchain"), Path(__file__).with_name("on_langchain.py"), way]
    with TemporaryFile() as given, TemporaryFile() as printed:
        given.writelines(orjson.dumps(tuple(run)) + b"\n" for run in runs)
        given.seek(0)
        subprocess.run(command, stdin=given, stdout=printed, env={"LANGSMITH_TRACING": "false"}, check=True)
        printed.seek(0)
        for each in map(orjson.loads, printed):
            yield each["messages"], each["read"]


if __name__ == "__main__":
    typer.run(main)
