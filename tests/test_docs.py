"""Runs each page's Python blocks in order, as one program."""

import re
import subprocess
import sys

import keras
import pytest

from tests.samples import ROOT

BLOCK = re.compile(r"(<!-- slow -->\n)?```python\n(.*?)```", re.DOTALL)
TUTORIAL = ROOT / "docs/tutorial.md"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page != TUTORIAL and BLOCK.search(page.read_text())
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


@pytest.mark.slow
def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    (tmp_path / "bin").symlink_to(ROOT / "bin")
    printed = ""
    for kind, code in re.findall(r"```(python|sh)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        command = [sys.executable if kind == "python" else "bash", *["-e"] * (kind == "sh"), "-c"]
        done = subprocess.run([*command, code], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed += done.stdout
    before, after = map(float, re.findall(r"all +given +200 +([\d.]+)", printed))
    assert after > before + 5
