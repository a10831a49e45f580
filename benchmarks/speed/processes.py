"""The processes under test: running them, and reading their CPU time and memory."""

import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.speed.client import Failed
from tests.support.servers import wait_for_port


@contextmanager
def serving(command: Sequence[str], port: int, folder: Path, environment: Mapping[str, str]) -> Iterator[int]:
    """The server's process id, once it listens. Its output goes to a file, and is shown if anything fails."""
    log = folder / f"{port}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    try:
        wait_for_port(port, process)
        yield process.pid
    except (Failed, OSError, RuntimeError, EOFError) as error:
        if said := log.read_text(errors="replace")[-1500:]:
            error.add_note(f"The output of `{' '.join(command[1:4])}` ends:\n{said}")
        raise
    finally:
        process.kill()
        process.wait()


def cpu_seconds(pid: int) -> float:
    """User and system time of the process and all its children, living or ended."""
    root, total = psutil.Process(pid), 0.0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def resident_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


@dataclass
class Spent:
    seconds: float = 0
    cpu: dict[str, float] = field(default_factory=dict)

    @property
    def with_stores(self) -> float:
        """The CPU seconds of the server, Postgres and Redis."""
        return self.cpu["server"] + self.cpu["postgres"] + self.cpu["redis"]


@contextmanager
def metered(pids: Mapping[str, int]) -> Iterator[Spent]:
    """Filled in when the block ends."""
    spent, before = Spent(), {name: cpu_seconds(pid) for name, pid in pids.items()}
    began = time.perf_counter()
    yield spent
    spent.seconds = time.perf_counter() - began
    spent.cpu = {name: cpu_seconds(pid) - before[name] for name, pid in pids.items()}
