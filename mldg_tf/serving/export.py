"""A SavedModel that takes what the user has, and that TensorFlow alone can load."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.networks import pixels, saving


def export(model: keras.Model, description: dict[str, Any], path: Path) -> None:
    """Writes a model from raw inputs to probabilities or values, with its description.

    Args:
        model: Takes pixels, one array, or a dict of columns.
        description: Has `inputs` ("images", "array" or "table") and `classes` (None for
            regression), and whatever else a reader of the export needs.
        path: The folder to write.
    """
    specs = keras.tree.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), model.input)

    @tf.function(input_signature=[specs], autograph=False)
    def answer(inputs: Any) -> dict[str, tf.Tensor]:
        outputs = model(inputs, training=False)
        if description["classes"] is None:
            return {"prediction": outputs[:, 0]}
        label = tf.gather(description["classes"], tf.argmax(outputs, axis=1))
        return {"probabilities": outputs, "label": label}

    if description["inputs"] == "images":
        signatures = _image_signatures(answer, size=specs.shape[1])
    elif description["inputs"] == "table":
        named = {name: tf.TensorSpec(s.shape, s.dtype, name) for name, s in specs.items()}
        signatures = {"serving_default": _signature(answer, named)}
    else:
        signatures = {"serving_default": _signature(answer, tf.TensorSpec(specs.shape, name="x"))}
    saving.save(model, signatures, description, path)


def _signature(function: Any, spec: Any) -> Any:
    return tf.function(lambda inputs: function(inputs), autograph=False).get_concrete_function(spec)


def _image_signatures(answer: Any, size: int) -> dict[str, Any]:
    def from_bytes(images: tf.Tensor) -> dict[str, tf.Tensor]:
        squares = tf.map_fn(
            lambda encoded: pixels.resize(pixels.decode(encoded), size),
            images,
            fn_output_signature=tf.TensorSpec([size, size, 3], tf.float16),
        )
        return answer(tf.cast(squares, tf.float32))

    def from_pixels(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(tf.cast(pixels.resize(images, size), tf.float32))

    return {
        "serving_default": _signature(from_bytes, tf.TensorSpec([None], tf.string, "images")),
        "pixels": _signature(from_pixels, tf.TensorSpec([None, None, None, 3], name="pixels")),
    }
