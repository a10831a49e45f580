"""py-spy profiles as collapsed stacks, which speedscope and flamegraph.pl read."""

import re
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.speed.client import Failed
from benchmarks.speed.report import table

_PACKAGES_SHOWN = 12
_FUNCTIONS_SHOWN = 45
_OWN = re.compile(r"\(service/(?!cli/|__main__)")
_PLACE = re.compile(r"\((.*?)[/:)]")


class Profiles:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder) if folder else None
        self._stacks: dict[str, Counter[str]] = {}

    @contextmanager
    def recording(self, name: str, pid: int) -> Iterator[None]:
        """Recordings of one name add up."""
        if self._folder is None:
            yield
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{name}.txt"
        options = ["--pid", str(pid), "--rate", "250", "--format", "raw", "--nolineno", "--output", str(path)]
        command = [str(Path(sys.executable).with_name("py-spy")), "record", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as spy:
            assert spy.stdout
            if "Sampling" not in (said := spy.stdout.readline()):
                raise Failed(f"py-spy did not start: {said}{spy.stdout.read()}")
            try:
                yield
            finally:
                spy.send_signal(signal.SIGINT)
                spy.communicate()
        stacks = self._stacks.setdefault(name, Counter())
        for line in path.read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            stacks[stack] += int(count)
        path.write_text("".join(f"{stack} {count}\n" for stack, count in stacks.items()))

    def report(self) -> None:
        for name, stacks in self._stacks.items():
            _summarise(name, stacks)


def _summarise(name: str, stacks: Counter[str]) -> None:
    within: Counter[str] = Counter()
    packages: Counter[str] = Counter()
    for stack, count in stacks.items():
        frames = stack.split(";")
        within.update({frame: count for frame in frames if _OWN.search(frame)})
        place = _PLACE.search(frames[-1])
        packages[place[1] if place else "?"] += count
    total = stacks.total()
    for heading, counts, shown in (("running in", packages, _PACKAGES_SHOWN), ("within", within, _FUNCTIONS_SHOWN)):
        rows = [(f"`{what}`", 100 * count / total) for what, count in counts.most_common(shown)]
        table(f"Profile `{name}`, {total:,} samples", (heading, "%"), rows)
