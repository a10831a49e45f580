"""Finds the servers and the browser that the tests start. Needs nothing but Python, since `check.py` imports it."""

import os
import shutil
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / ".tools"


def find_program(name: str) -> str | None:
    """Look in the project's own tools folder, Debian's folders for servers, and the PATH."""
    folders = [TOOLS / "bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
