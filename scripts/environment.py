"""The virtual environment that `run.py` and `check.py` share. Needs nothing but Python."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    if subprocess.run(command, cwd=ROOT, env=os.environ | (env or {}), check=False).returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")


def install(extra: str | None) -> None:
    """Install Longtalk into `.venv` at the pinned versions, unless that is done already."""
    if sys.version_info < (3, 11):  # noqa: UP036 (this file must explain itself on an older Python)
        sys.exit("Longtalk needs Python 3.11 or later.")
    wanted = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")))
    stamp = VENV / f"installed-{extra or 'base'}-{wanted.hexdigest()[:12]}"
    if stamp.exists():
        return
    say(f"Installing Longtalk{f' with its `{extra}` extra' if extra else ''} into {VENV}")
    try:
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    except (subprocess.CalledProcessError, SystemExit):
        sys.exit("This Python cannot make virtual environments. On Debian or Ubuntu, install python3-venv.")
    run(BIN / "python", "-m", "pip", "install", "-q", "-c", "constraints.txt", "-e", f".[{extra}]" if extra else ".")
    stamp.touch()
