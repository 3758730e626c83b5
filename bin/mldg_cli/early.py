"""Checks of paths and columns that run before TensorFlow loads, which takes seconds."""

import contextlib
import dataclasses
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from absl import flags

_PACKAGES = ("mldg_tf", "mldg_tf.data")  # Importing either would import the whole library.


@contextlib.contextmanager
def single_modules() -> Iterator[None]:
    """Lets the library's modules be imported one by one, and forgets them afterwards."""
    if _PACKAGES[0] in sys.modules:
        yield
        return
    for name in _PACKAGES:
        spec: Any = importlib.util.find_spec(name)
        sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGES[0]]:
            del sys.modules[name]


def check() -> None:
    given: Any = {
        name: flags.FLAGS[name].value for name in flags.FLAGS if flags.FLAGS[name].present
    }
    if not given.keys() & {"dataset", "model"}:
        return
    with single_modules():
        from mldg_tf.data import locating
        from mldg_tf.data.options import ReadOptions

        names = given.keys() & {field.name for field in dataclasses.fields(ReadOptions)}
        reading = {name: given[name] for name in names}
        if "model" not in given:
            locating.check_dataset(given["dataset"], ReadOptions(**reading))
            return
        _, about = locating.export_at(given["model"])
        if "input" in given:
            locating.check_input(given["input"], about, ReadOptions(**reading))
        if "dataset" in given:
            locating.check_exists(given["dataset"])
