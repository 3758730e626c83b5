"""Each binary on what can go wrong: one line, a non-zero exit, and nothing lost."""

import gzip
import multiprocessing
import os
import shutil

import pytest

from tests.samples import TESTDATA

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["mldg_tf"])  # Imports TensorFlow once for all cases.
_CHILD = """
import ctypes, os, signal, sys, threading
import tensorflow
tensorflow.config.list_physical_devices()  # A real run silences this before importing it.
os.chdir(folder)
os.dup2(os.open("../errors", os.O_WRONLY | os.O_CREAT), 2)
if os.geteuid() == 0:  # Gives up root's right to write anywhere.
    ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
if interrupt:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(interrupt, os.kill, (os.getpid(), signal.SIGINT)).start()
sys.argv = ["mldg", *command.split()]
from mldg_cli.__main__ import main
main()
"""
ROLES = "--label_column=outcome --domain_column=site"
READERS = {
    "train": f"train {ROLES} --dataset=",
    "compare": f"compare {ROLES} --dataset=",
    "evaluate": "evaluate --model=run --dataset=",
    "predict": "predict --model=run --output=kept.csv --overwrite --input=",
}
BAD_FILES = {
    "empty.csv": "is empty",
    "header.csv": "no|nothing",
    "cut.csv.gz": "Could not read",
    "picture.csv": "Could not read|not a text file",
    "wide.csv": "over the limit",
    "missing.csv": "not found|does not exist",
}
WRITERS = [
    f"train {ROLES} --dataset=table.csv",
    f"compare {ROLES} --dataset=table.csv",
    f"pacs --backbone=mlp --data_dir={TESTDATA / 'pacs'}",
    "synthetic",
    "cartpole",
    "mountain_car",
]
CASES = {
    **{reader + name: cause for reader in READERS.values() for name, cause in BAD_FILES.items()},
    **{f"{writer} --output_dir=locked/out": "Permission denied" for writer in WRITERS},
    **{f"{writer} --trials=1000000000": "at most" for writer in WRITERS[1:]},
    **{f"{writer} --steps=many": "steps" for writer in WRITERS},
    **{f"{writer} --seed={10**30}": "seed" for writer in WRITERS},
    "evaluate --model=run --dataset=table.csv --output_dir=locked/out": "Permission denied",
    "predict --model=run --input=table.csv --output=locked/out.csv": "Permission denied",
    "evaluate --model=cut --dataset=table.csv": "damaged",
    "predict --model=locked --input=table.csv --output=out.csv": "not a saved_model",
    "pacs --data_dir=locked": "no images",
    "train --batch_size=1000000000": "at most",
    "train --network=empty.csv": "keras file",
    "train --flagfile=picture.csv": "flag file",
    "compare --seeds=1000000000": "at most",
    "synthetic --draws=1000000000": "at most",
    "cartpole --draws=1000000000": "at most",
}
IN_CI = ("cut.csv.gz", "locked/out.csv", "--seeds=1000000000")


@pytest.fixture
def folder(tmp_path):
    root, table = tmp_path / "work", (TESTDATA / "format1/table.csv").read_bytes()
    for name in ("run", "cut"):
        shutil.copytree(TESTDATA / "format1/run", root / name)
    os.truncate(root / "cut/saved_model/saved_model.pb", 999)
    header = table.splitlines()[0]
    contents = {
        "table.csv": table,
        "kept.csv": b"earlier answers",
        "empty.csv": b"",
        "header.csv": header,
        "cut.csv.gz": gzip.compress(table)[:999],
        "picture.csv": next(TESTDATA.glob("pacs/*/*/*.png")).read_bytes(),
        "wide.csv": header + b"".join(b",c%d" % n for n in range(6000)),
    }
    for name, content in contents.items():
        (root / name).write_bytes(content)
    (root / "locked").mkdir(mode=0o555)
    return root


def failure(folder, command, interrupt=0):
    """Returns the exit status and the last line, which only progress bars may precede."""
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    scope = {"folder": str(folder), "command": command, "interrupt": interrupt}
    child = _FORKS.Process(target=exec, args=(_CHILD, scope))
    child.start()
    child.join(90)
    child.kill()
    *bars, last = (folder.parent / "errors").read_text().strip().splitlines()
    assert all("/s]" in bar or "s/" in bar or not bar.strip() for bar in bars), bars
    assert last.startswith("error: ")
    assert "--verbose" not in last  # That ends the message for an error that nobody foresaw.
    assert before == {path: path.read_bytes() for path in before}
    return child.exitcode, last


@pytest.mark.parametrize(
    "command", [pytest.param(c, marks=() if c.endswith(IN_CI) else pytest.mark.slow) for c in CASES]
)
def test_a_bad_input_is_named(folder, command):
    status, line = failure(folder, command)
    assert status in (1, 2)
    assert any(cause in line for cause in CASES[command].split("|")), line


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(c, marks=() if c.startswith("compare") else pytest.mark.slow)
        for c in [*WRITERS, *(READERS[name] + "long.csv" for name in ("evaluate", "predict"))]
    ],
)
def test_ctrl_c_stops_at_once(folder, command):
    header, *rows = (folder / "table.csv").read_bytes().splitlines(keepends=True)
    (folder / "long.csv").write_bytes(header + b"".join(rows) * 10_000 * ("long" in command))
    assert failure(folder, command, interrupt=2)[0] == 130
    assert not any(folder.glob("runs/*/result.json"))
