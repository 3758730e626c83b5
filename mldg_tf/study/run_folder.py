"""An output folder: locked while in use, resumable, and never overwritten unasked."""

import contextlib
import importlib.metadata
import itertools
import platform
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from mldg_tf import files
from mldg_tf.errors import UserError
from mldg_tf.version import VERSION

Outputs = Mapping[str, str | bytes | Callable[[Path], Any]]  # Content, or what writes it to a path.

_LOCK = ".mldg_tf.lock"
_CLAIM = ".mldg_tf.json"
_BACKUPS = ".mldg_tf-backups"
_LIBRARIES = ("tensorflow", "keras", "keras-hub", "numpy", "scikit-learn", "gymnasium")


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {"mldg_tf": VERSION, "python": platform.python_version(), **libraries}


def stem(dataset: str) -> str:
    """Returns a data set's name without its folder, and without a file's kind and compression."""
    return re.sub(r"(\.[a-zA-Z][a-zA-Z]\w{0,5}){1,2}$", "", Path(dataset).name)


def default_path(*parts: str, fresh: bool = False) -> Path:
    """Returns `runs/<parts>`; if `fresh`, numbered so as to hold no finished run."""
    stem = re.sub(r"[^\w.-]+", "_", asked := "-".join(parts))
    if stem != asked:  # Or the targets "a b" and "a/b" would share a folder.
        stem += f"-{files.fingerprint(asked)[:6]}"
    paths = (Path("runs", stem if n == 1 else f"{stem}-{n}") for n in itertools.count(1))
    return next(path for path in paths if not (fresh and (path / "result.json").exists()))


class RunFolder:
    """Holds `result.json`, written last, and under `runs/` a record of each finished run."""

    def __init__(self, path: files.StrPath, outputs: Sequence[str] = ()):
        self.path, self._outputs, self._versions = Path(path).expanduser(), outputs, versions()

    @contextlib.contextmanager
    def open(self, overwrite: bool, study: str | None = None) -> Iterator[RunFolder]:
        """Locks the folder, in which its `outputs` are to be written.

        A finished folder opens only with `overwrite`, or for the very `study` that it holds.
        """
        path, outputs = self.path, self._outputs
        if path.exists() and not path.is_dir():
            raise UserError(f"output_dir is a file: {path}")
        path.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(path / _LOCK, timeout=0))
            except filelock.Timeout as error:
                raise UserError(f"Another run is writing to {path}.") from error
            if not overwrite:
                _check_free(path, outputs, study)
            for draft in list(path.glob(f"{files.DRAFT_PREFIX}*")):  # Left by a killed process.
                shutil.rmtree(draft, ignore_errors=True)
            yield self

    def key(self, identity: Any) -> str:
        """Names the run that `identity` describes in full."""
        return files.fingerprint(identity, self._versions)

    def record_path(self, key: str) -> Path:
        return self.path / "runs" / f"{key}.json"

    def backup_dir(self, identity: Any) -> Path:
        """Returns where a run keeps its progress, until the folder is finished."""
        return self.path / _BACKUPS / self.key(identity)

    def finish(self, result: dict[str, Any]) -> dict[str, Any]:
        files.write_json(self.path / "result.json", {**result, "versions": self._versions})
        shutil.rmtree(self.path / _BACKUPS, ignore_errors=True)
        return {**files.read_json(self.path / "result.json"), "output_dir": str(self.path)}

    def claim(self, *names: str) -> None:
        """Notes, just before writing them, that these outputs are ours to replace on resuming."""
        files.write_json(self.path / _CLAIM, {"outputs": sorted({*_claimed(self.path), *names})})

    def replace(self, outputs: Outputs) -> None:
        """Writes the outputs. An earlier result stays until all are whole, and then goes first."""
        with contextlib.ExitStack() as drafts:
            for name, content in outputs.items():
                draft = drafts.enter_context(files.replacing(self.path / name))
                if callable(content):
                    content(draft)
                else:
                    files.write(draft, content)
            self.claim(*self._outputs)
            (self.path / "result.json").unlink(missing_ok=True)


def _claimed(path: Path) -> list[str]:
    return files.read_json(path / _CLAIM)["outputs"] if (path / _CLAIM).exists() else []


def _holds_study(result: Path, study: str | None) -> bool:
    with contextlib.suppress(UserError):
        return study is not None and files.read_json(result).get("study") == study
    return False


def _check_free(path: Path, outputs: Sequence[str], study: str | None) -> None:
    advice = "Choose another output_dir, or pass `overwrite`."
    if (result := path / "result.json").exists() and not _holds_study(result, study):
        raise UserError(f"{path} holds a finished run. {advice}")
    for name in outputs:
        if (path / name).exists() and name not in _claimed(path):
            raise UserError(f"{path / name} exists and would be replaced. {advice}")
