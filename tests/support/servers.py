"""Throwaway Postgres and Redis servers on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def program(name):
    """From the project's own tools folder, Debian's place for Postgres, or the PATH."""
    folders = [TOOLS, *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if not found:
        raise RuntimeError(f"{name} is not installed. `python3 scripts/check.py` installs what the tests need.")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port, process, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port), 1).close()
        except OSError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{process.args[0]} did not start") from None
            time.sleep(0.02)


class _Server:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="longtalk-"))
        self.port = free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass


class Postgres(_Server):
    def __init__(self, *, durable=False):
        self.durable = durable
        # Postgres refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -N 200 {'' if self.durable else '-F'}"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")

    def execute(self, statement, database="postgres"):
        self._run("psql", "-X", "-v", "ON_ERROR_STOP=1", self.url(database), "-c", statement)

    def _run(self, name, *arguments):
        subprocess.run(
            [program(name), *arguments], cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL
        )


class Redis(_Server):
    def __init__(self, *options):
        self.options = options

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = [program("redis-server"), "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen([*command, *self.options], cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_for_port(self.port, self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()
