"""Image files, which are read only when needed."""

import dataclasses
import functools
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf import files
from mldg_tf.data import cache
from mldg_tf.data.batching.examples import chunk_size, chunked
from mldg_tf.data.formats import image_hashes, images, table_files, walking
from mldg_tf.data.kinds.array import Array
from mldg_tf.data.kinds.base import Contract, Kind, Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, wrong_source
from mldg_tf.networks.pixels import Framing, decode

_SQUARES = "squares"


class Images(Kind):
    """Each image has a name, and a function that gives its bytes."""

    name, default_backbone = "images", "siglip"
    on_disk = has_pixels = True

    def __init__(self, names: Sequence[str], readers: Sequence[Callable[[], bytes]]):
        self.names, self.readers, self.values = names, readers, self

    @classmethod
    def at(cls, paths: Sequence[str], root: Path) -> Images:
        """The files at these paths, which are absolute or relative to `root`."""
        return cls(paths, [functools.partial(_read_file, root, path) for path in paths])

    @classmethod
    def listed(cls, column: pd.Series, root: Path) -> Images:
        return cls.at([p.strip().replace("\\", "/") for p in column.fillna("").astype(str)], root)

    @classmethod
    def matching(cls, source: Path) -> Images:
        """One file, those under a folder, or those that a pattern finds."""
        if source.is_dir():
            paths = [
                str(source / p) for p in walking.files_under(source) if walking.is_image_name(p)
            ]
        else:
            paths = [str(source)] if source.exists() else glob.glob(str(source), recursive=True)
        if not paths:
            raise UserError(f"No images were found at {source}.")
        return cls.at(sorted(paths), Path())

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> Images:
        return Images(self.places(rows), [self.readers[i] for i in rows])

    def places(self, rows: np.ndarray) -> list[str]:
        return [self.names[row] for row in rows]

    def hashes(self) -> tuple[np.ndarray, np.ndarray]:
        return image_hashes.digests_and_looks(self.names, self.readers)

    def shape(self, image_size: int | None) -> tuple[int, ...]:
        return image_size or 0, image_size or 0, 3

    def pixels(self, framing: Framing, chunk: int, start: int = 0) -> Iterator[np.ndarray]:
        """Yields the images from `start` on, decoded and resized, `chunk` at a time."""

        def read(row: int) -> np.ndarray:
            return images.read_pixels(self.readers[row](), self.names[row], framing)

        return map(np.stack, images.in_chunks(read, range(start, len(self)), chunk))

    def stored(self, digests: np.ndarray, framing: Framing) -> Array:
        key, shape = files.fingerprint(digests.tobytes(), *framing.key), self.shape(framing.size)
        read = functools.partial(self.pixels, framing, chunk_size(shape))
        return Array(
            cache.array(key, (len(self), *shape), "float16", read, "Reading images"), tame=True
        )

    @staticmethod
    def signatures(answer: Any, specs: Any, export: Contract) -> dict[str, tuple[Any, Any]]:
        framing = _framing(export)

        def from_bytes(files: tf.Tensor) -> dict[str, tf.Tensor]:
            squares = tf.map_fn(
                lambda encoded: framing(decode(encoded)[None])[0],
                files,
                fn_output_signature=tf.TensorSpec(specs.shape[1:], tf.float16),
            )
            return answer(tf.cast(squares, tf.float32))

        def from_pixels(values: tf.Tensor) -> dict[str, tf.Tensor]:
            return answer(tf.cast(framing(values), tf.float32))

        return {
            "serving_default": (from_bytes, tf.TensorSpec([None], tf.string, "images")),
            "pixels": (from_pixels, tf.TensorSpec([None, None, None, 3], name="pixels")),
            _SQUARES: (answer, tf.TensorSpec(specs.shape, name="pixels")),
        }

    def requests(self, export: Contract) -> Iterator[Request]:
        shape, framing = export.description["input_shape"], _framing(export)
        # `pixels` leaves a square of the right size as it is, unless it crops.
        signature = "pixels" if framing.crop is None else _SQUARES

        def read(row: int) -> tuple[str, np.ndarray, str]:
            name = self.names[row]
            try:
                return name, images.read_pixels(self.readers[row](), name, framing), ""
            except images.UnreadableImageError as error:
                return name, np.zeros(shape, np.float16), str(error)

        for chunk in images.in_chunks(read, range(len(self)), chunk_size(export.chunk_shape)):
            paths, squares, errors = zip(*chunk, strict=True)
            arguments = {"pixels": np.array(squares, np.float32)}
            yield Request(arguments, signature, {"file": paths}, errors)

    @staticmethod
    def requests_at(source: Any, export: Contract, options: ReadOptions) -> Iterator[Request]:
        if not isinstance(source, Path):
            raise wrong_source("image files", source)
        if table_files.is_table(source):
            column = options.image_column or export.description["read"].get("image_column")
            if column is None:
                raise UserError("The model takes images. For a table of paths, pass image_column.")
            file = table_files.TableFile(source, [column], options)
            carried = file.id_columns(export.description["read"])
            wanted = [column := file.find(column), *carried]
            table = pd.concat(
                [c[wanted] for c in file.chunks(wanted)] or [pd.DataFrame(columns=wanted)]
            )
            requests = Images.listed(table[column], source.parent).requests(export)
            parts = zip(chunked(table[carried], export.chunk_shape), requests, strict=True)
            return (
                dataclasses.replace(r, names={**r.names, **ids.to_dict("list")}) for ids, r in parts
            )
        return Images.matching(source).requests(export)


def _framing(export: Contract) -> Framing:
    about = export.description
    return Framing(**about.get("framing", {"size": about["input_shape"][0]}))


def _read_file(root: Path, path: str) -> bytes:
    try:
        with open(os.path.join(root, path), "rb") as file:
            return file.read()
    except FileNotFoundError, IsADirectoryError, PermissionError:
        return b""  # Reported with the other unreadable files.
