"""The console's files, as they are served and as they are translated."""

import re

import pytest

from service.console.site import FILES
from tests.support.service import Client


@pytest.mark.on("embedded")
async def test_the_files_need_no_key_and_come_with_a_strict_policy(api):
    async with Client(api.url, key="none") as visitor:
        for path in ("/", "/console"):
            page = await visitor.get(path, follow_redirects=True)
            assert (page.status_code, page.url.path) == (200, "/console/")
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert "javascript" in (await visitor.get("/console/js/main.js")).headers["content-type"]
        assert (await visitor.get("/console/%2e%2e/site.py")).status_code == 404


def test_every_text_has_its_chinese_with_the_same_values():
    scripts = "".join(path.read_text("utf-8") for path in FILES.rglob("*.js"))
    used = set(re.findall(r'\bt\(\s*"([^"]+)"', scripts))
    chinese = dict(re.findall(r'"([^"]+)":\s+"([^"]+)",', (FILES / "js/core/zh.js").read_text("utf-8")))
    assert used == chinese.keys()
    for english, translation in chinese.items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", translation)), english
