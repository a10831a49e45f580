import asyncio
import logging
import os
import re
import sys
import tomllib
from pathlib import Path

import pytest

from scripts.references import DOCS, PAGES
from service.conversation.settings import Settings

ROOT = DOCS.parent
MANUAL = sorted([*ROOT.glob("README*.md"), ROOT / "CHANGELOG.md", *DOCS.rglob("*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_reference_has_not_drifted(name):
    assert (DOCS / name).read_text("utf-8") == PAGES[name](), "Run `.venv/bin/python scripts/references.py`."


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_are_real(page):
    text = page.read_text("utf-8")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for block in blocks(page, "toml"):
        Settings(**tomllib.loads(block))
    known = {f"LONGTALK_{name.upper()}" for name in [*Settings.model_fields, "config", "key"]}
    assert set(re.findall(r"LONGTALK_[A-Z_]+", text)) <= known


@pytest.mark.on("embedded")
@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, language, id=f"{page.name}-{language}")
        for page in MANUAL
        for language in ("bash", "python")
        if blocks(page, language)
    ],
)
async def test_a_pages_examples_run(api, tmp_path, caplog, page, language):
    command = ["bash", "-euo", "pipefail", "-c"] if language == "bash" else [sys.executable, "-c"]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LONGTALK_URL": api.url,
        "LONGTALK_KEY": api.key,
        "LONGTALK_ADMIN_KEY": api.key,
        "LONGTALK_DATA_DIR": str(tmp_path / "unused"),
    }
    process = await asyncio.create_subprocess_exec(
        *command,
        "\n".join(blocks(page, language)),
        cwd=tmp_path,
        env=environment,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output = (await process.communicate())[0].decode()
    assert process.returncode == 0, output
    assert '{"error":{' not in output
    assert not [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
