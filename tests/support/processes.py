"""Longtalk's own commands as real processes, which a test can kill, pause and start again."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil

from tests.support.servers import family, free_port

ROOT = Path(__file__).parents[2]


class Process:
    """`longtalk ARGUMENTS`, with settings by their names in `Settings`. All that it prints is kept in `log`."""

    def __init__(self, log, *arguments, **settings):
        self.log, self.arguments = Path(log), arguments
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("LONGTALK_", "OPENAI_"))}
        named = {_variable(name): str(value) for name, value in settings.items()}
        self._environment = inherited | named | {"PYTHONPATH": str(ROOT)}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            self._printed_before = log.tell()
            command = [sys.executable, "-m", "service", *self.arguments]
            self.process = subprocess.Popen(command, cwd=self.log.parent, env=self._environment, stdout=log, stderr=log)
        return self

    @property
    def pid(self):
        return self.process.pid

    @property
    def output(self):
        """Since the last start."""
        return self.log.read_bytes()[self._printed_before :].decode()

    def kill(self):
        if self.process.poll() is None:
            for member in family(self.pid):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            self.process.wait()

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)

    async def ended(self, seconds=90):
        """The exit status."""
        return await asyncio.to_thread(self.process.wait, seconds)

    async def ready(self, seconds=150):
        async with asyncio.timeout(seconds):
            while not await self._is_ready():
                assert self.process.poll() is None, f"`longtalk {self.arguments[0]}` ended:\n{self.output}"
                await asyncio.sleep(0.1)
        return self

    async def _is_ready(self):
        return "worker is running" in self.output


class Replica(Process):
    """`longtalk serve`, on a port that it keeps when it is started again."""

    def __init__(self, log, *arguments, **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(log, "serve", "--port", str(self.port), *arguments, **settings)

    async def _is_ready(self):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{self.url}/readyz") as response:
                return response.ok
        return False


def _variable(setting):
    return setting.upper() if setting.startswith("openai_") else f"LONGTALK_{setting.upper()}"
