"""Under XLA, a class without an output would turn the network's weights into NaN."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from mldg_tf.errors import UserError


def check(loss: Any, y: Any, predictions: Any, output_names: Sequence[str]) -> None:
    """Refuses such a class in any output. `loss` and `y` are nested as Keras allows."""
    losses, labels = (dict(keras.tree.flatten_with_path(nest)) for nest in (loss, y))
    outputs = keras.tree.flatten_with_path(predictions)
    if isinstance(y, list | tuple) and len(labels) != len(outputs):
        return  # Outputs without a loss have no labels, so positions do not match.
    for index, (path, output) in enumerate(outputs):
        keys = [path, tuple(output_names[index : index + 1]), (index,), ()]
        own = (next((nest[key] for key in keys if key in nest), None) for nest in (losses, labels))
        _check_output(output, *own)


def _check_output(output: Any, loss: Any, y: Any) -> None:
    sparse = keras.losses.SparseCategoricalCrossentropy
    named = getattr(loss, "__name__", loss) == "sparse_categorical_crossentropy"
    if not (named or isinstance(loss, sparse)) or not isinstance(y, np.ndarray):
        return
    config = {} if named else loss.get_config()
    classes = output.shape[config.get("axis", -1)]
    wrong = y[((y < 0) | (y >= classes)) & (y != config.get("ignore_class"))]
    if wrong.size:
        raise UserError(
            f"The network has {classes} outputs, so classes are numbered from 0 to {classes - 1}. "
            f"Received: class {wrong[0]}"
        )
