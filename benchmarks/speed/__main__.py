"""Longtalk's speed and memory, as Markdown tables. Everything runs on loopback, against a scripted provider."""

import argparse
import os
import platform
import resource
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import psutil
import uvloop

from benchmarks.speed.lab import open_lab
from benchmarks.speed.parts import agent, detached, flat, footprint, history, overheads, peers, routes, streams
from benchmarks.speed.plan import Plan
from benchmarks.speed.report import note, progress

PARTS = {
    "peers": peers,
    "agent": agent,
    "history": history,
    "flat": flat,
    "streams": streams,
    "detached": detached,
    "overheads": overheads,
    "footprint": footprint,
    "routes": routes,
}


def main(arguments: Sequence[str]) -> None:
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    parts = options.pop("parts") or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    options |= {name: tuple(value) for name, value in options.items() if isinstance(value, list)}
    plan = Plan(**options)
    if not all((plan.rounds, plan.sessions, plan.turns, plan.streams, plan.soak, *plan.lengths, *plan.stored)):
        parser.error("sizes and rounds must be above 0")
    _allow_files(4 * plan.streams + 1024)
    uvloop.run(_run(plan, parts))


async def _run(plan: Plan, parts: list[str]) -> None:
    machine = f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB, {platform.machine()}"
    note(f"{machine}; Python {platform.python_version()}; load {os.getloadavg()[0]:.1f}; language `{plan.language}`.")
    with open_lab(plan) as lab:
        for name in parts:
            began = time.monotonic()
            note(f"## {name}")
            await PARTS[name].run(lab)
            progress(f"{name} took {time.monotonic() - began:.0f} s")
        lab.profiles.report()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    for option in fields(Plan):
        default: Any = option.default
        values = default if isinstance(default, tuple) else (default,)
        shown = f" (default: {' '.join(map(str, values))})" if default else ""
        parser.add_argument(
            f"--{option.name}",
            type=_count if isinstance(values[0], int) else type(values[0]),
            nargs="+" if isinstance(default, tuple) else None,
            default=default,
            choices=option.metadata["choices"],
            help=option.metadata["help"] + shown,
        )
    return parser


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _allow_files(wanted: int) -> None:
    """Servers inherit the limit, and an open stream is two of Longtalk's sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


if __name__ == "__main__":
    # So that a terminated run stops its servers, as an interrupted one does.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    main(sys.argv[1:])
