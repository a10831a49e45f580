"""Runs `longtalk` as a user does: in a thread where that is enough, and as a process where it is not."""

import asyncio
import io
import os
import socket
import sys
from dataclasses import dataclass
from unittest.mock import patch

from service.cli.main import main


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        assert self.code == 0, self.err
        return self.out.splitlines()

    @property
    def complaint(self):
        assert self.code not in (0, None)
        assert "Traceback" not in self.err
        return self.err


class Longtalk:
    """The command, with these environment variables."""

    def __init__(self, **env):
        self.env = {name: str(value) for name, value in env.items()}

    @classmethod
    def through(cls, api, **env):
        return cls(**{"LONGTALK_URL": api.url, "LONGTALK_ADMIN_KEY": api.key} | env)

    @classmethod
    def beside(cls, store, model, **env):
        """With a server's own environment, but no admin key."""
        settings = {f"LONGTALK_{name.upper()}": value for name, value in store.items()}
        return cls(**settings | {"OPENAI_BASE_URL": model.url} | env)

    async def __call__(self, *arguments, typed=""):
        stdin, out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") for _ in range(3))
        stdin.write(typed)
        stdin.seek(0)
        streams = {"stdin": stdin, "stdout": out, "stderr": err}
        with patch.dict(os.environ, self.env), patch.multiple(sys, argv=["longtalk", *map(str, arguments)], **streams):
            code = await asyncio.to_thread(_exit_code)
        out.seek(0)
        err.seek(0)
        return Ran(code, out.read(), err.read())

    async def spawn(self, *arguments, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE) | streams
        command = (sys.executable, "-m", "service", *map(str, arguments))
        return await asyncio.create_subprocess_exec(*command, env=os.environ | self.env, **pipes)


def _exit_code():
    try:
        main()
    except SystemExit as ended:
        if isinstance(ended.code, str):
            print(ended.code, file=sys.stderr)
            return 1
        return int(ended.code or 0)
    return 0


def refusing_port():
    """A socket that holds a port and accepts nothing. Close it with `with`."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held
