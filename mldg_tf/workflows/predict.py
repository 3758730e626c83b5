"""Applying an export to files, streaming its answers into a CSV."""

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
    input: files.StrPath,
    output: files.StrPath,
    *,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Writes one row for each input: `label` and each class's probability, or `prediction`.

    An image that cannot be read gets a row with only `file` and `error`.

    Args:
        model: An exported saved_model folder, or the run's folder.
        input: An image, a folder or pattern of images, a table, or an .npz file with `x`.
        output: The CSV to write. It appears only when it is whole.
        overwrite: Whether `output` may exist.
        **options: `image_column`, `decimal`, `encoding` or `sheet`, as for `data.load`.

    Returns:
        The number of `rows`, and the `errors`.
    """
    source, output = Path(input).expanduser(), Path(output).expanduser()
    if output.is_dir() or (output.exists() and source.exists() and output.samefile(source)):
        raise UserError(f"The output must be a file other than the input. Received: {output}")
    if output.exists() and not overwrite:
        raise UserError(f"{output} exists. Pass `overwrite` to replace it.")
    exported = Exported(model)
    requests = exported.kind.requests_at(source, exported.contract, ReadOptions(**options))
    rows, errors = 0, []
    with (
        files.replacing(output) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        progress.bar("Predicting", None, " rows") as bar,
    ):
        for chunk in (_frame(exported, request) for request in requests):
            file.write(files.csv_text(chunk, header=rows == 0))
            rows += len(chunk)
            errors += list(filter(None, chunk.get("error", ())))
            bar.update(len(chunk))
        if rows == len(errors):
            raise UserError(
                f"{source} holds nothing that the model can read. {''.join(errors[:1])}"
            )
    return {"rows": rows, "errors": errors}


def _frame(model: Exported, request: Request) -> pd.DataFrame:
    outputs = model.answer(request)
    if model.classes is None:
        frame = pd.DataFrame({"prediction": outputs[:, 0]})
    else:
        frame = pd.DataFrame(outputs, columns=[f"probability_{name}" for name in model.classes])
        frame.insert(0, "label", np.array(model.classes, object)[outputs.argmax(axis=1)])
    if request.errors:
        frame.loc[np.array(request.errors, object) != ""] = None
        frame["error"] = request.errors
    return pd.concat([pd.DataFrame(request.names), frame], axis=1)
