"""PACS as a tensorflow-datasets set."""

import io
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from mldg_tf.data.kinds import Images
from mldg_tf.data.readers import named_sets
from mldg_tf.errors import UserError

Source = Callable[[], Iterable[tuple[str, bytes]]]


class Pacs(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """PACS, with its image files unchanged. `source` yields `domain/class/file` and bytes."""

    name = "pacs"
    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self, *, source: Source, classes: Sequence[str], domains: Sequence[str], **kwargs: Any
    ):
        self._source, self._classes, self._domains = source, classes, domains
        super().__init__(**kwargs)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(names=list(self._classes)),
            "domain": tfds.features.ClassLabel(names=list(self._domains)),
            "path": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=Pacs.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, (path, data) in enumerate(self._source()):
            domain, label = path.split("/")[:2]
            yield index, {"image": io.BytesIO(data), "label": label, "domain": domain, "path": path}


def prepared(data_dir: Path, **content: Any) -> Images:
    """Prepares PACS in `data_dir` if it is not there, and returns its images sorted by path."""
    data_dir.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(data_dir / "lock"):
        builder = Pacs(data_dir=data_dir, **content)
        if not builder.is_prepared():
            named_sets.prepare(builder)
        try:
            columns = named_sets.columns_of(builder, named_sets.Spool())
        except (tf.errors.DataLossError, tf.errors.NotFoundError) as error:
            shutil.rmtree(builder.data_dir)
            raise UserError(
                "The prepared PACS was damaged. Run again with its data_dir."
            ) from error
    paths = [path.decode() for path in columns["path"]]
    return Images(paths, columns["image"]).take(np.argsort(paths, kind="stable"))
