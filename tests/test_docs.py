"""Runs each page's Python blocks in order, as one program."""

import re

import keras
import pytest

from tests.samples import ROOT

BLOCK = re.compile(r"(<!-- slow -->\n)?```python\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)
    names = {"__name__": "docs"}
    everything = request.config.getoption("--slow")
    blocks = [code for slow, code in BLOCK.findall(page.read_text()) if everything or not slow]
    if not blocks:
        pytest.skip("long: run bin/test --slow")
    for code in blocks:
        exec(compile(code, page.name, "exec"), names)
