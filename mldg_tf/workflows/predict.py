"""Applying an export to files, streaming its answers into a CSV."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import files, progress
from mldg_tf.data import reading
from mldg_tf.data.formats import images, table_files, walking
from mldg_tf.data.formats.images import Images
from mldg_tf.data.options import ReadOptions
from mldg_tf.data.readers import tables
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
        model: A `saved_model` folder.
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
    chunks = _answers(Exported(model), source, ReadOptions(**options))
    rows, errors = 0, []
    with (
        files.replacing(output) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
        progress.bar("Predicting", None, " rows") as bar,
    ):
        for chunk in chunks:
            file.write(files.csv_text(chunk, header=rows == 0))
            rows += len(chunk)
            errors += list(filter(None, chunk.get("error", ())))
            bar.update(len(chunk))
        if rows == len(errors):
            raise UserError(
                f"{source} holds nothing that the model can read. {''.join(errors[:1])}"
            )
    return {"rows": rows, "errors": errors}


def _answers(model: Exported, source: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    kind = model.description["inputs"]
    if kind == "images":
        return _for_images(model, _find_images(model, source, options))
    if kind == "table" and source.is_file() and table_files.is_table(source):
        return _for_table(model, source, options)
    if kind == "array" and source.is_file():
        x = reading.checked_array(reading.open_npz(source, ["x"], [])["x"])
        return (_frame(model, outputs) for outputs in model.outputs(x))
    if kind not in (wanted := {"table": "a table", "array": "an .npz file"}):
        raise UserError(f"{model.path} takes {kind}: it cannot be applied to files.")
    fault = "is not one" if source.exists() else "does not exist"
    raise UserError(f"The model takes {wanted[kind]}, and {source} {fault}.")


def _frame(model: Exported, outputs: np.ndarray) -> pd.DataFrame:
    if model.classes is None:
        return pd.DataFrame({"prediction": outputs[:, 0]})
    frame = pd.DataFrame(outputs, columns=[f"probability_{name}" for name in model.classes])
    frame.insert(0, "label", np.array(model.classes, object)[outputs.argmax(axis=1)])
    return frame


def _for_table(model: Exported, path: Path, options: ReadOptions) -> Iterator[pd.DataFrame]:
    file = table_files.TableFile(path, list(model.columns), options)
    for column in model.columns:
        file.find(column)
    for chunk in file.chunks(text_columns=[file.find(c) for c in model.categorical_columns]):
        if len(chunk):
            frame = _frame(model, model.from_table(chunk, file.decimal))
            frame.insert(0, "row", chunk.index)
            yield frame


def _find_images(model: Exported, source: Path, options: ReadOptions) -> Images:
    if source.is_file() and table_files.is_table(source):
        column = options.image_column or model.description["read"].get("image_column")
        if column is None:
            raise UserError("The model takes images. For a table of paths, pass image_column.")
        file = table_files.TableFile(source, [column], options)
        chunks = file.chunks(text_columns=[file.find(column)])
        paths = [path for chunk in chunks for path in tables.image_paths(chunk[file.find(column)])]
        return Images.at(paths, source.parent)
    if source.is_dir():
        paths = [str(source / p) for p in walking.files_under(source) if walking.is_image_name(p)]
    else:
        paths = [str(source)] if source.exists() else sorted(glob.glob(str(source), recursive=True))
    if not paths:
        raise UserError(f"No images were found at {source}.")
    return Images.at(paths, Path())


def _for_images(model: Exported, found: Images) -> Iterator[pd.DataFrame]:
    shape = model.description["input_shape"]

    def read(row: int) -> tuple[str, np.ndarray, str]:
        name = found.names[row]
        try:
            return name, images.read_pixels(found.readers[row](), name, shape[0]), ""
        except images.UnreadableImageError as error:
            return name, np.zeros(shape, np.float16), str(error)

    for chunk in images.in_chunks(read, range(len(found)), model.chunk_size):
        paths, pixels, errors = zip(*chunk, strict=True)
        frame = _frame(model, model.from_pixels(np.stack(pixels)))
        frame.loc[np.array(errors, object) != ""] = None
        frame.insert(0, "file", paths)
        yield frame.assign(error=errors)
