"""Steps a second and CPU a step in agent runs, against LangChain. The client runs the tools: a step is one turn.

Each system plays each run once, so that no cache has met its text before. The rounds divide the runs between them.
"""

import asyncio
from functools import partial
from pathlib import Path

from benchmarks.speed.client import Failed, Reply
from benchmarks.speed.comparison import Round, compare, timed_round
from benchmarks.speed.lab import Lab
from benchmarks.speed.load import chosen_systems, interleaved
from benchmarks.speed.recording import Recording, Run, can_start, read_runs, written_run
from benchmarks.speed.systems import System

_SYSTEMS = ("memory", "window", "langchain")
"""The Agents SDK runs each tool itself, and has no way to leave a call unanswered until the next request."""
_WARM_UP_STEPS = 100


async def run(lab: Lab) -> None:
    plan = lab.plan
    if plan.runs:
        recorded = read_runs(Path(plan.runs))
    else:
        recorded = [written_run(lab.writer, plan.turns) for _ in range(plan.sessions)]
    if not (fitting := [each for each in recorded if can_start(each, plan.budget)]):
        raise Failed(f"No run has a task that fits {plan.budget:,} tokens.")
    # The warm-up takes a real system prompt, so that LangChain builds its agent before the clock starts.
    (system_prompt, _), (_, loop) = fitting[0], written_run(lab.writer, _WARM_UP_STEPS)
    recording = Recording([(system_prompt, loop), *fitting])
    warm_up, *runs = recording.runs
    count = min(plan.rounds, len(runs))
    await lab.provider.send("POST", "/recording", recording.for_provider())
    async with chosen_systems(lab, _SYSTEMS) as systems:
        if not systems:
            raise Failed(f"Only {', '.join(_SYSTEMS)} can replay an agent's run.")
        for system in systems.values():
            await _play(system, await _open(lab, system, [warm_up]), 1)
            await system.settle()
        rounds: dict[str, list[Round]] = {key: [] for key in systems}
        for key in interleaved(list(systems), count):
            rounds[key].append(await _round(lab, systems[key], f"agent-{key}", runs[len(rounds[key]) :: count]))
    await lab.provider.send("POST", "/recording", {})
    steps = sum(len(each.steps) for each in runs)
    compare(
        f"{len(runs)} of {len(recorded)} runs, whose tasks fit the {plan.budget:,}-token budget, with {steps:,} steps; "
        f"median (range) of {count} rounds",
        systems,
        rounds,
    )


async def _round(lab: Lab, system: System, label: str, runs: list[Run]) -> Round:
    work = partial(_play, system, await _open(lab, system, runs), lab.plan.sessions)
    steps = [step for each in runs for step in each.steps]
    return await timed_round(lab, system, label, work, len(steps), sum(step.messages for step in steps))


async def _open(lab: Lab, system: System, runs: list[Run]) -> dict[str, Run]:
    return {await system.open_session(lab.writer, 0, system=each.system): each for each in runs}


async def _play(system: System, sessions: dict[str, Run], at_once: int) -> list[Reply]:
    waiting, replies = iter(sessions.items()), []

    async def client() -> None:
        for session, each in waiting:
            for step in each.steps:
                replies.append(reply := await system.client.send("POST", f"/v1/sessions/{session}/turns", step.request))
                if [call["id"] for call in reply.json()["message"].get("tool_calls") or ()] != step.call_ids:
                    raise Failed(f"{system.name} did not answer with the recorded calls.")

    await asyncio.gather(*(client() for _ in range(at_once)))
    return replies
