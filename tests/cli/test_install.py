"""A wheel, used away from the checkout. Its dependencies are those of the test environment."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.samples import ROOT, table


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, target = (tmp_path_factory.mktemp(name) for name in ("source", "installed"))
    for folder in ("mldg_tf", "bin"):
        shutil.copytree(ROOT / folder, source / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    command = [sys.executable, "-m", "pip", "install", *offline, f"--target={target}", source]
    subprocess.run(command, check=True)
    return target


def test_every_file_of_the_package_is_installed(installed):
    def listed(root):
        return {p.relative_to(root) for p in root.rglob("*.*") if "__pycache__" not in p.parts}

    assert listed(installed / "mldg_tf") == listed(ROOT / "mldg_tf")
    assert listed(installed / "mldg_cli") == listed(ROOT / "bin/mldg_cli")


@pytest.mark.slow
def test_the_advice_of_an_installed_compare_runs(installed, tmp_path):
    def shell(command):
        paths = {"PYTHONPATH": str(installed), "PATH": f"{installed}/bin:{os.environ['PATH']}"}
        options = {"cwd": tmp_path, "env": os.environ | paths, "text": True}
        return subprocess.check_output(command, shell=True, **options).splitlines()[-1]

    table().to_csv(tmp_path / "t.csv", index=False)
    table(1).to_csv(tmp_path / "new.csv", index=False)
    advice = shell(
        "mldg compare --dataset=t.csv --label_column=outcome --domain_column=site "
        "--methods=erm,mldg --seeds=1 --trials=1 --steps=10"
    )
    assert advice.startswith("mldg train ")
    shell(f"{advice} --trials=1 --folds=0 --adaptable --output_dir=final")
    assert "Exported" in shell("mldg adapt --model=final --input=new.csv --output_dir=adapted")
    assert "240 rows" in shell("mldg predict --model=adapted --input=t.csv --output=out.csv")
