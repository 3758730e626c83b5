"""Writing files so that a reader finds the whole of one or none of it."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from mldg_tf.errors import UserError

FORMAT = 1  # Of `result.json` and run records.
EXPORT_FORMAT = 3
EXPORT_DESCRIPTION = Path("assets.extra", "mldg_tf.json")
DRAFT_PREFIX = ".mldg_tf-writing-"

StrPath = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder to, and moves that to `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rename(Path(scratch, f"{path.name}.replaced"))
        draft.replace(path)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(
            content if isinstance(content, bytes) else content.encode(errors="backslashreplace")
        )


def write_json(path: Path, content: dict[str, Any], version: int = FORMAT) -> None:
    """Writes `content` under a format version."""
    text = json.dumps({"format": version, **content}, indent=1, ensure_ascii=False, allow_nan=False)
    write(path, text + "\n")


def read_json(path: Path, newest: int = FORMAT) -> dict[str, Any]:
    """Reads what `write_json` wrote."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        version = int(content["format"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged, or was not written by mldg_tf: {error}") from error
    check_format(path, version, newest)
    return content


def check_format(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise UserError(f"{path} has format {version}, which needs a newer mldg_tf.")


def fingerprint(*parts: object) -> str:
    """Names some content: bytes, and anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()[:32]


def csv_text(table: pd.DataFrame, header: bool = True) -> str:
    """Returns CSV in which no text can open as a spreadsheet formula."""
    safe = table.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(_as_text))
    return safe.rename(columns=_as_text).to_csv(index=False, header=header, lineterminator="\n")


def _as_text(cell: object) -> object:
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    # A signed number, such as the class "-1", is no formula.
    return f"'{cell}" if risky and not str(cell)[1:].replace(".", "", 1).isdigit() else cell
