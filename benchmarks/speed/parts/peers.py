"""Turns a second and CPU a turn in a chat, against the bare handler and the tuned peers."""

from functools import partial

import orjson

from benchmarks.speed.client import Failed
from benchmarks.speed.comparison import Round, compare, timed_round
from benchmarks.speed.lab import Lab
from benchmarks.speed.load import chosen_systems, converse, interleaved, steady_sessions
from benchmarks.speed.systems import System


async def run(lab: Lab) -> None:
    plan = lab.plan
    rounds: dict[str, list[Round]] = {key: [] for key in plan.systems}
    turns = plan.sessions * plan.turns
    async with chosen_systems(lab) as systems:
        for system in systems.values():
            await _check_history_is_sent(lab, system)
        for key in interleaved(plan.systems, plan.rounds):
            system = systems[key]
            lines = system.script(lab.writer, await steady_sessions(lab, system, plan.sessions), plan.turns)
            work = partial(converse, system.turn, lines)
            rounds[key].append(await timed_round(lab, system, f"peers-{key}", work, turns, 2 * turns))
    compare(
        f"{plan.sessions} sessions of {plan.messages} messages, {plan.turns} turns each, {plan.budget:,}-token budget; "
        f"median (range) of {plan.rounds} rounds",
        systems,
        rounds,
    )


async def _check_history_is_sent(lab: Lab, system: System) -> None:
    [session] = await steady_sessions(lab, system, 1)
    said = lab.writer.text()
    answered = (await system.turn(session, said)).json()["message"]["content"]
    await system.turn(session, lab.writer.text())
    sent = orjson.dumps((await lab.seen())[1]["messages"]).decode()
    if said not in sent or answered not in sent:
        raise Failed(f"{system.name} did not send the previous turn to the provider.")
