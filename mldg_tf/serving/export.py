"""A SavedModel that takes what the user has, and that TensorFlow alone can load."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.networks import saving
from mldg_tf.pipeline.trained import Trained


def export(trained: Trained, about: dict[str, Any], path: Path) -> None:
    """Writes a model from raw inputs to answers. `about` joins its description."""
    model, description = trained.model, {**trained.description(), **about}
    specs = keras.tree.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), model.input)

    @tf.function(input_signature=[specs], autograph=False)
    def answer(inputs: Any) -> dict[str, tf.Tensor]:
        outputs = model(inputs, training=False)
        if description["classes"] is None:
            return {"prediction": outputs[:, 0]}
        label = tf.gather(description["classes"], tf.argmax(outputs, axis=1))
        return {"probabilities": outputs, "label": label}

    signatures = {
        name: _traced(*signature)
        for name, signature in trained.kind.signatures(answer, specs).items()
    }
    saving.save(model, signatures, description, path)


def _traced(function: Any, spec: Any) -> Any:
    return tf.function(lambda inputs: function(inputs), autograph=False).get_concrete_function(spec)
