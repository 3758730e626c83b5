"""tensorflow-datasets: any set whose domains are configs or a feature."""

import contextlib
import dataclasses
import functools
import io
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow_datasets as tfds

from mldg_tf.data import cache
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.kinds import Array, Images, Kind
from mldg_tf.data.options import ONLY_DOMAIN, ReadOptions
from mldg_tf.data.readers import tables
from mldg_tf.errors import MissingColumnError, UserError, cause_of, check_choice, listing

_BATCH = 256


def read(name: str, options: ReadOptions) -> Dataset:
    """Reads every split of a set. Without `domain_column`, each config is a domain."""
    builders = _builders(name, options.data_dir, every_config=options.domain_column is None)
    if len(builders) < 2 and not (options.domain_column or options.make_domains):
        choices = listing(builders[0].info.features.keys())
        raise UserError(f"{name} has no configs to be domains. Set domain_column to: {choices}")
    features, spool = builders[0].info.features, Spool()
    label = options.label_column or (builders[0].info.supervised_keys or (None, "label"))[1]
    if options.group_column and options.group_column not in features:
        raise MissingColumnError(
            f"{name} has no feature {options.group_column!r}. It has: {listing(features.keys())}",
            options.group_column,
        )
    for role in (
        label,
        options.domain_column,
        *options.drop_columns,
        *options.input_columns,
    ):
        if role is not None:
            check_choice(f"Each named feature of {name}", role, features.keys())
    if isinstance(features[label], tfds.features.ClassLabel):
        options = options.with_task("classification")
    frames = []
    for builder in builders:
        if not builder.is_prepared():
            prepare(builder)
        frame = pd.DataFrame(columns_of(builder, spool))
        for key, feature in builder.info.features.items():
            if isinstance(feature, tfds.features.ClassLabel):  # Configs may number them apart.
                frame[key] = frame[key].map(dict(enumerate(feature.names)))
        frames.append(frame.assign(_config=getattr(builder.builder_config, "name", ONLY_DOMAIN)))
    table = pd.concat(frames, ignore_index=True)
    roles = (label, options.domain_column, options.group_column, *options.drop_columns)
    wanted = [key for key in options.input_columns or features.keys() if key not in roles]
    inputs, notes = _inputs(name, table, {key: features[key] for key in wanted}, options)
    groups = table[options.group_column] if options.group_column else None
    domains = table[options.domain_column or "_config"]
    return assemble(name, inputs, table[label], domains, options, groups, notes)


def exists(name: str, data_dir: str | None) -> bool:
    """Whether a set has a builder or is prepared on disk. Nothing is looked up online."""
    base = name.partition("/")[0]
    return _builder_class(base) is not None or _home(base, data_dir).is_dir()


def _home(name: str, data_dir: str | None) -> Path:
    return Path(data_dir or tfds.core.constants.DATA_DIR, name).expanduser()


def _builder_class(name: str) -> Any:
    with contextlib.suppress(tfds.core.DatasetNotFoundError):
        return tfds.core.registered.imported_builder_cls(name)
    return None


def _builders(name: str, data_dir: str | None, every_config: bool) -> list[Any]:
    base, _, listed = name.partition("/")
    stored = {path.parts[-3] for path in _home(base, data_dir).glob("*/*/features.json")}
    known = list(getattr(_builder_class(base), "builder_configs", None) or sorted(stored))
    configs = listed.split(",") if listed else known if every_config else []
    for config in configs:
        check_choice(f"Each config of {base}", config, known)
    names = [f"{base}/{config}" for config in configs] or [base]
    try:
        builders = [tfds.builder(each, data_dir=data_dir, try_gcs=False) for each in names]
    except tfds.core.DatasetNotFoundError as error:
        raise UserError(f"{_home(base, data_dir)} holds no prepared data set.") from error
    return builders


def prepare(builder: Any) -> None:
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    tfds.display_progress_bar(sys.stderr.isatty())  # Its nested bars would litter a log.
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            builder.download_and_prepare(download_config=config)
    except (OSError, tfds.download.DownloadError) as error:
        raise UserError(f"Could not prepare {builder.info.full_name}: {cause_of(error)}") from error


class Spool:
    """Holds image files on disk, since a large set's would not fit in memory."""

    def __init__(self) -> None:
        cache.root().mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=cache.root())  # noqa: SIM115

    def add(self, data: bytes) -> Callable[[], bytes]:
        start = self._file.tell()
        self._file.write(data)
        self._file.flush()
        return functools.partial(self._read, start, len(data))

    def _read(self, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)


def columns_of(builder: Any, spool: Spool) -> dict[str, list[Any]]:
    """Reads the features of fixed shape as lists, and each image as a reader of its bytes."""
    features = builder.info.features
    images = [key for key, f in features.items() if isinstance(f, tfds.features.Image)]
    fixed = [k for k, f in features.items() if isinstance(f.shape, tuple) and None not in f.shape]
    columns: dict[str, list[Any]] = {key: [] for key in [*images, *fixed]}
    examples = builder.as_dataset(
        split="all",
        decoders={key: tfds.decode.SkipDecoding() for key in images},
        read_config=tfds.ReadConfig(try_autocache=False),
    ).map(lambda example: {key: example[key] for key in columns})
    for batch in examples.batch(_BATCH).as_numpy_iterator():
        for key, values in batch.items():
            columns[key].extend(map(spool.add, values) if key in images else values)
    return columns


def _inputs(
    name: str, table: pd.DataFrame, features: dict[str, Any], options: ReadOptions
) -> tuple[Kind, list[str]]:
    """Takes the one image, or else the one array, or else the scalars as a table, with notes."""
    images = [key for key, f in features.items() if isinstance(f, tfds.features.Image)]
    others = [key for key, f in features.items() if f.shape != ()]
    candidates = [options.image_column] if options.image_column else images or others
    if not candidates:
        options = dataclasses.replace(
            options, drop_columns=(), input_columns=options.input_columns and list(features)
        )
        return tables.typed_frame(
            table[list(features)], table[options.domain_column or "_config"], options
        )
    if len(candidates) > 1 or candidates[0] not in table:
        raise UserError(
            f"{name} must have one image or one array of fixed shape as its input; put the others "
            f"in drop_columns. Received: {listing(candidates)}"
        )
    values = table[candidates[0]].tolist()
    if candidates[0] in images:
        return Images([f"{name} example {row}" for row in range(len(values))], values), []
    return Array(np.stack(values).astype(np.float32)), []
