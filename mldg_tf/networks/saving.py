"""Writing a SavedModel that TensorFlow alone can load, with its description."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf import files
from mldg_tf.errors import UserError


def check_replaceable(path: Path) -> None:
    """An export may replace an earlier one, and nothing else."""
    if (
        path.exists()
        and not (path / files.EXPORT_DESCRIPTION).exists()
        and (path.is_file() or any(path.iterdir()))
    ):
        raise UserError(f"{path} holds other files, which an export would delete.")


def save(
    model: keras.Model,
    signatures: dict[str, Any],
    description: dict[str, Any],
    path: Path,
    extra: Callable[[Path], None] | None = None,
) -> None:
    """Writes traced signatures, the variables of the model that they call, and the description."""
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    with files.replacing(path) as draft:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(draft), signatures, options)
        files.write_json(draft / files.EXPORT_DESCRIPTION, description, files.EXPORT_FORMAT)
        if extra:
            extra(draft)
