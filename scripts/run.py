"""Install Longtalk and serve. Arguments go to `longtalk serve`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from environment import BIN, install, say

TRY_OUT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def main(arguments: list[str]) -> None:
    named = any(os.environ.get(name) for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "LONGTALK_CONFIG"))
    local = any(argument.startswith("--local-model") for argument in arguments)
    if not (named or local or Path("longtalk.toml").exists()):
        say(f"No provider is set, so {TRY_OUT_MODEL} will answer. It is small: set OPENAI_API_KEY for good replies.")
        say("The first start downloads PyTorch and the model, which can take several gigabytes.")
        arguments, local = [*arguments, "--local-model", TRY_OUT_MODEL], True
    install("local" if local or os.environ.get("LONGTALK_EMBEDDER", "").startswith("local:") else None)
    serve([str(BIN / "longtalk"), "serve", *arguments])


def serve(command: list[str]) -> None:
    """Become the server, so that signals reach it. Windows cannot: its `execv` returns to the shell at once."""
    if sys.platform != "win32":
        os.execv(command[0], command)
    with subprocess.Popen(command) as server:
        # Ctrl-C goes to the whole console. The server drains its requests, and this process waits for that.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.exit(server.returncode)


if __name__ == "__main__":
    main(sys.argv[1:])
