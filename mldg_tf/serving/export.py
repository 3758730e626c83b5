"""A SavedModel that takes what the user has, and that TensorFlow alone can load."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.data import kinds, locating
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds.base import Contract
from mldg_tf.networks import saving
from mldg_tf.pipeline.task import Task
from mldg_tf.pipeline.trained import Trained
from mldg_tf.serving import profiling


def about(
    trained: Trained, dataset: Dataset, sources: Sequence[str], metric: str
) -> dict[str, Any]:
    """Returns an export's description."""
    return {
        **trained.description(),
        "metric": metric,
        "dataset": dataset.name if dataset.name in locating.BUILT_IN else None,
        "sources": sources,
        "read": dataset.options.about_content(),
        "profile": profiling.profile(trained, dataset, dataset.rows_of(sources)),
    }


def export(
    model: keras.Model,
    description: dict[str, Any],
    path: Path,
    extra: Callable[[Path], None] | None = None,
) -> None:
    """Writes a model from raw inputs to answers. `extra` adds files to its folder."""
    task = Task(description["classes"], threshold=description["threshold"])
    specs = keras.tree.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), model.input)

    @tf.function(input_signature=[specs], autograph=False)
    def answer(inputs: Any) -> dict[str, tf.Tensor]:
        outputs = model(inputs, training=False)
        if description["classes"] is None:
            return {"prediction": outputs[:, 0]}
        label = tf.gather(description["classes"], task.decide(outputs))
        return {"probabilities": outputs, "label": label}

    offered = kinds.BY_NAME[description["inputs"]].signatures(answer, specs, Contract(description))
    signatures = {name: _traced(*signature) for name, signature in offered.items()}
    saving.save(model, signatures, description, path, extra)


def _traced(function: Any, spec: Any) -> Any:
    return tf.function(lambda inputs: function(inputs), autograph=False).get_concrete_function(spec)
