"""The README's two commands run before anything is installed, so they may use the standard library alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Stands for every installed program: it prints how it was called.
RECORDER = '#!/bin/sh\necho "${0##*/} $*"\nexit ${STATUS:-0}\n'
TOOLS = ("python", "longtalk", "ruff", "mypy", "lint-imports", "alembic", "pytest")
SERVERS = ("initdb", "redis-server", "nginx", "pgbouncer", "chromium")


@pytest.fixture
def run_script(tmp_path):
    """Runs a script in a copy of the checkout, on a Python that sees no packages."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for folder, names in ((".venv/bin", TOOLS), (".tools/bin", SERVERS)):
        (tmp_path / folder).mkdir(parents=True)
        for name in names:
            (tmp_path / folder / name).write_text(RECORDER)
            (tmp_path / folder / name).chmod(0o755)

    def run(script, *arguments, platform=sys.platform, **environment):
        start = (
            "import runpy, subprocess, sys, venv; sys.path.insert(0, 'scripts'); venv.create = lambda *_, **__: None; "
            f"sys.platform = {platform!r}; runpy.run_path('scripts/{script}', run_name='__main__')"
        )
        command = [sys.executable, "-I", "-S", "-c", start, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)

    return run


def test_check_installs_first_and_then_runs_every_check(run_script):
    done = run_script("check.py", "-k", "nothing")
    assert done.returncode == 0, done.stderr
    calls = done.stdout.splitlines()
    assert calls[0].startswith("python -m pip install") and calls[0].endswith(".[dev]")
    assert {call.split()[0] for call in calls[1:]} == {"ruff", "mypy", "lint-imports", "alembic", "pytest"}
    assert calls[-1].endswith("-k nothing")


def test_run_serves_a_local_model_only_when_no_provider_is_set(run_script):
    install, serve = run_script("run.py", "--port", "8001").stdout.splitlines()
    assert install.endswith(".[local]")
    assert serve.startswith("longtalk serve --port 8001 --local-model ")
    assert run_script("run.py", OPENAI_API_KEY="key").stdout.splitlines()[-1] == "longtalk serve"


def test_on_windows_run_waits_for_the_server_and_ends_with_its_status(run_script):
    run_script("run.py", OPENAI_API_KEY="key")
    done = run_script("run.py", platform="win32", OPENAI_API_KEY="key", STATUS="3")
    assert (done.returncode, done.stdout) == (3, "longtalk serve\n")
