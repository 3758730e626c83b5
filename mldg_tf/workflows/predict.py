"""Applying an export to files, streaming its answers into a CSV."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import files, progress
from mldg_tf.data.kinds.base import Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError
from mldg_tf.serving.exported import Exported


def predict(
    model: files.StrPath,
    input: files.StrPath | pd.DataFrame | np.ndarray,
    output: files.StrPath | None = None,
    *,
    overwrite: bool = False,
    allow_shift: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Gives one row for each input: `label` and each class's probability, or `prediction`.

    An image that cannot be read gets a row with only `file` and `error`.

    Args:
        model: An exported saved_model folder, or the run's folder.
        input: An image, a folder or pattern of images, a table, or an .npz file with x. In
            Python it can be a pandas frame or an array too.
        output: The CSV to write. It appears only when it is whole.
        overwrite: Whether the output may exist.
        allow_shift: Whether to answer for input that is unlike any source.
        **options: How to read a table, as for `data.load`.

    Returns:
        The number of `rows`, the `errors`, and how columns differ from the sources', as counts
        under `shift` and as `notes`. Without `output`, `answers` has the rows as a frame.
    """
    source: Any = (
        input if isinstance(input, pd.DataFrame | np.ndarray) else Path(input).expanduser()
    )
    path = None if output is None else Path(output).expanduser()
    if path and path.exists():
        if path.is_dir() or (
            isinstance(source, Path) and source.exists() and path.samefile(source)
        ):
            raise UserError(f"The output must be a file other than the input. Received: {path}")
        if not overwrite:
            raise UserError(f"{path} exists. Pass `overwrite` to replace it.")
    result: dict[str, Any] = {"rows": 0, "errors": []}
    chunks = _answers(Exported(model), source, ReadOptions(**options), allow_shift, result)
    if path is None:
        answers = pd.concat(list(chunks), ignore_index=True)
        return {**result, "answers": answers}
    with (
        files.replacing(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        for index, chunk in enumerate(chunks):
            file.write(files.csv_text(chunk, header=index == 0))
    return result


def _answers(
    model: Exported, source: Any, options: ReadOptions, allow_shift: bool, result: dict[str, Any]
) -> Iterator[pd.DataFrame]:
    """Keeps count in `result`. After the last chunk it may still refuse the whole."""
    watch = model.watch()
    with progress.bar("Predicting", None, " rows") as bar:
        for request in model.kind.requests_at(source, model.contract, options):
            if watch:
                watch.add(request, request.domains)
            yield (frame := _frame(model, request))
            result["rows"] += len(frame)
            result["errors"] += filter(None, request.errors)
            bar.update(len(frame))
    if result["rows"] == len(result["errors"]):
        name = source if isinstance(source, Path) else "The input"
        raise UserError(
            f"{name} holds nothing that the model can read. {''.join(result['errors'][:1])}"
        )
    result |= watch.conclude(allow_shift) if watch else {"shift": {}, "notes": []}


def _frame(model: Exported, request: Request) -> pd.DataFrame:
    outputs = model.answer(request)
    if model.classes is None:
        frame = pd.DataFrame({"prediction": outputs[:, 0]})
    else:
        frame = pd.DataFrame(outputs, columns=[f"probability_{name}" for name in model.classes])
        frame.insert(0, "label", np.array(model.classes, object)[model.task.decide(outputs)])
    if request.errors:
        frame.loc[np.array(request.errors, object) != ""] = None
        frame["error"] = request.errors
    return pd.concat([pd.DataFrame(request.names), frame], axis=1)
