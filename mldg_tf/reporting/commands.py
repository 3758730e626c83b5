"""The command line that repeats a study, or follows its advice."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mldg_tf.data.dataset import Dataset
from mldg_tf.learners.methods import COMMON_SETTINGS

_ROOT = Path(__file__).parents[2]  # A checkout has its launchers here. An install has `mldg`.


def setting_flags(settings: Mapping[str, float]) -> dict[str, Any]:
    """Spells a method's settings as flags of `bin/train`."""
    others = [f"{name}={value}" for name, value in settings.items() if name not in COMMON_SETTINGS]
    return {**{n: v for n, v in settings.items() if n in COMMON_SETTINGS}, "settings": others}


def command(binary: str, dataset: Dataset, flags: Mapping[str, Any]) -> str:
    """Returns a shell command in which every name stays text.

    What exists only in Python, arrays or a network function, appears as a file to be saved.
    """
    name = "YOUR_DATA" if dataset.name == "arrays" else dataset.name
    words = [f"bin/{binary}" if (_ROOT / "bin" / binary).is_file() else f"mldg {binary}"]
    named = {} if binary == name == "pacs" else {"dataset": name}
    for flag, value in {**named, **dataset.options.given(), **flags}.items():
        if callable(value):
            value = "YOUR_NETWORK.keras"
        elif isinstance(value, list | tuple):
            value = ",".join(f'"{v}"' if "," in v else v for v in map(str, value)) or None
        if value is True:
            words.append(f"--{flag}")
        elif value is False and flag == "second_order":
            words.append(f"--no{flag}")
        elif value is not None and value is not False:
            words.append(f"--{flag}={shlex.quote(str(value))}")
    return " ".join(words)
