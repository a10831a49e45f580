"""The cost figures in docs/usage.md. Run as `python -m benchmarks.cost FILE`, with a file for `longtalk eval cost`."""

from pathlib import Path

import typer

from service.cli.eval_cost import cost


def main(file: Path) -> None:
    cost(file, history=300, first=1800)
    cost(file, history=1000)


if __name__ == "__main__":
    typer.run(main)
