"""No default or example names a model that is retired, or has a date to be, by the installed packages."""

import re
from pathlib import Path

import openai.types.shared.chat_model
import pytest

from service.providers.catalog import look_up
from service.providers.facts import facts_for
from service.providers.retirement import DEFAULT_MODEL

ROOT = Path(__file__).parents[2]
SHOWN = [
    "README*.md",
    "longtalk.example.toml",
    "compose.yaml",
    "examples/**/*.py",
    "service/api/**/*.py",
    "service/cli/*.py",
]
NAME = re.compile(r"\b(?:gpt|claude|deepseek|qwen|gemini|kimi|glm)[\d.]*-[a-z\d.-]*[a-z\d]")
CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)


def is_due_to_go(name):
    notices = Path(openai.types.shared.chat_model.__file__).read_text().partition("Deprecated values")[2]
    listed = look_up(name, None)
    return f'"{name}"' in notices or bool(listed and listed.deprecated) or facts_for(name).retires is not None


@pytest.mark.parametrize("name", ["gpt-4o-mini", "deepseek-chat", "qwen3-max", "kimi-k2.5"])
def test_the_packages_know_of_retirements(name):
    assert is_due_to_go(name)


def test_the_default_and_every_example_name_a_current_model():
    texts = {path: path.read_text("utf-8") for pattern in SHOWN for path in ROOT.glob(pattern)}
    texts |= {path: "".join(CODE_BLOCK.findall(path.read_text("utf-8"))) for path in ROOT.glob("docs/**/*.md")}
    # The setting that replaces a retired model has to name one.
    lines = [
        (path, line) for path, text in texts.items() for line in text.splitlines() if "successors" not in line.lower()
    ]
    named = {(name, path.name) for path, line in lines for name in NAME.findall(line)} | {(DEFAULT_MODEL, "default")}
    assert len(named) > 5
    assert not [each for each in sorted(named) if is_due_to_go(each[0])]
