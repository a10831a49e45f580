"""A Hugging Face model on this machine, behind `transformers serve`."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from service.conversation.errors import Misconfigured

_HOST = "127.0.0.1"
_STOP_SECONDS = 5


@contextmanager
def local_model(name: str) -> Iterator[dict[str, Any]]:
    """Serve the model until the block or this process ends. Yields the settings that point at it."""
    if not (find_spec("transformers") and find_spec("torch")):
        raise Misconfigured("--local-model needs the extra `local`. Install it with: pip install 'longtalk[local]'")
    with socket.create_server((_HOST, 0)) as reserved:
        port = reserved.getsockname()[1]
    # In a session of its own, Ctrl-C spares it while Longtalk finishes its open streams.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, name, str(port)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        assert child.stdin and child.stdout
        try:
            window = child.stdout.readline().strip()
            while not _listens(port):
                if child.poll() is not None:
                    raise Misconfigured(f"--local-model: {name} did not start. The reason is printed above.")
                time.sleep(0.2)
            yield {
                "openai_base_url": f"http://{_HOST}:{port}/v1",
                "openai_api_key": "local",
                "model": name,
                "tokenizer": name,
            } | ({"context_window": int(window)} if window.isdigit() else {})
        finally:
            child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_SECONDS)
            child.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _die_with_parent() -> None:
    """The pipe closes however the parent ends, even by SIGKILL."""
    os.read(sys.stdin.fileno(), 1)
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)  # The group that this child leads, with the server's engine in it.
    os._exit(0)


def _serve(name: str, port: str) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        config = import_module("transformers").AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot load {name}: {error}")
    print(getattr(config.get_text_config(), "max_position_embeddings", None), flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Its access log would fill the pipe.
    logging.disable(logging.INFO)  # Its banner names its own port, which a reader would take for Longtalk's.
    commands = import_module("transformers.cli.transformers").app
    commands(["serve", name, "--host", _HOST, "--port", port, "--log-level", "warning"])


if __name__ == "__main__":
    _serve(*sys.argv[1:])
