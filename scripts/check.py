"""Install what the checks need, and run them all. It changes no tracked file. Arguments go to pytest."""

import os
import shutil
import sys
import tempfile

from environment import BIN, install, run, say
from programs import TOOLS, find_program

# A program that the tests start: its Debian package, and its conda-forge package.
PROGRAMS = {
    "initdb": ("postgresql", "postgresql"),
    "redis-server": ("redis-server", "redis-server"),
    "nginx": ("nginx-light", "nginx"),
    "pgbouncer": ("pgbouncer", "pgbouncer"),
    "chromium": ("chromium", None),
}


def missing_programs() -> list[str]:
    return [name for name in PROGRAMS if not find_program(name)]


def install_programs() -> None:
    if not (missing := missing_programs()):
        return
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if shutil.which("apt-get"):
        packages = [PROGRAMS[name][0] for name in missing]
        say(f"The tests need {', '.join(missing)}. Installing Debian's packages: {' '.join(packages)}")
        apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "-y", "--no-install-recommends", *packages)
    elif conda:
        packages = [package for _, package in PROGRAMS.values() if package]
        say(f"The tests need {', '.join(missing)}. Installing from conda-forge into .tools: {' '.join(packages)}")
        run(conda, "create", "-y", "-p", TOOLS, "--override-channels", "-c", "conda-forge", *packages)
    if missing := missing_programs():
        sys.exit(f"The tests need these on the PATH: {', '.join(missing)}.")


def main(arguments: list[str]) -> None:
    install("dev")
    install_programs()
    say("ruff")
    run(BIN / "ruff", "check", ".")
    run(BIN / "ruff", "format", "--check", ".")
    say("mypy")
    run(BIN / "mypy")
    say("import-linter")
    run(BIN / "lint-imports")
    say("alembic check (the tests repeat it on Postgres)")
    with tempfile.TemporaryDirectory() as folder:
        throwaway = {"LONGTALK_DATABASE_URL": f"sqlite:///{folder}/check.db"}
        run(BIN / "alembic", "upgrade", "head", env=throwaway)
        run(BIN / "alembic", "check", env=throwaway)
    say("pytest, on throwaway Postgres and Redis")
    run(BIN / "pytest", "-q", "-n", str(min((os.cpu_count() or 1) + 1, 8)), "--dist", "loadgroup", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
