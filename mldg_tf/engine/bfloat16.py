"""Running a frozen transformer's attention and MLPs in bfloat16.

The sums between its blocks, and LayerNorm, stay in float32. The model itself does not change.
"""

import contextlib
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine import hub
from mldg_tf.engine.intercepting import replaced_calls
from mldg_tf.engine.private import layers_of

_CPU_INFO = Path("/proc/cpuinfo")
_FIRST_GPU_WITH_IT = (8, 0)


def best_precision(model: keras.Model) -> str:
    """Returns "bfloat16" for a transformer on hardware that multiplies in it."""
    if gpus := tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(gpus[0])
        native = details.get("compute_capability", (0, 0)) >= _FIRST_GPU_WITH_IT
    else:
        native = _CPU_INFO.exists() and re.search(r"(avx512|amx)_bf16", _CPU_INFO.read_text())
    return "bfloat16" if native and hub.has_attention(model) else "float32"


def blocks(model: keras.Model) -> Callable[[], contextlib.AbstractContextManager[None]]:
    """Returns a context in which the model's attention and MLPs infer in bfloat16."""
    attentions, mlps = layers_of(model, keras.layers.MultiHeadAttention), hub.plain_mlps(model)
    replacements = {id(layer): _attention(layer) for layer in attentions}
    replacements |= {id(layer): _mlp(layer) for layer in mlps}

    def call(layer: keras.Layer, *arguments: Any, **options: Any) -> tf.Tensor:
        return replacements[id(layer)](*arguments, **options)

    return lambda: replaced_calls([*attentions, *mlps], call)


def _dense(layer: Any, summed_axes: int = 1) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a layer's affine map on rows, in the form that oneDNN fuses."""
    rows = math.prod(layer.kernel.shape[:summed_axes])
    matrix = tf.cast(tf.reshape(layer.kernel, [rows, -1]), tf.bfloat16)
    offset = tf.zeros(matrix.shape[1]) if layer.bias is None else tf.reshape(layer.bias, [-1])
    # Variables, since a graph would hold several copies of constants.
    kernel, bias = tf.Variable(matrix), tf.Variable(tf.cast(offset, tf.bfloat16))
    return lambda x: tf.nn.bias_add(tf.reshape(tf.cast(x, tf.bfloat16), [-1, rows]) @ kernel, bias)


def _mlp(layer: Any) -> Callable[..., tf.Tensor]:
    first, second = _dense(layer.fc1), _dense(layer.fc2)

    def call(_: Any, x: tf.Tensor, **options: Any) -> tf.Tensor:
        hidden = tf.nn.gelu(first(x), approximate=layer.activation == "gelu_approximate")
        return tf.reshape(tf.cast(second(hidden), x.dtype), x.shape)

    return call


def _attention(layer: Any) -> Callable[..., tf.Tensor]:
    inputs = [_dense(part) for part in (layer.query_dense, layer.key_dense, layer.value_dense)]
    output = _dense(layer.output_dense, summed_axes=2)

    def call(own: Any, query: Any, value: Any, key: Any = None, **options: Any) -> tf.Tensor:
        if any(v is not None and v is not False for k, v in options.items() if k != "training"):
            return own(query, value, key, **options)  # It has a mask, or wants the scores.
        heads = [query.shape[0], -1, layer.num_heads, layer.key_dim]
        q, k, v = (
            tf.transpose(tf.reshape(project(x), heads), [0, 2, 1, 3])
            for project, x in zip(
                inputs, (query, value if key is None else key, value), strict=True
            )
        )
        mixed = tf.nn.softmax(tf.matmul(q * layer.key_dim**-0.5, k, transpose_b=True)) @ v
        y = tf.cast(output(tf.transpose(mixed, [0, 2, 1, 3])), query.dtype)
        return tf.reshape(y, [*query.shape[:-1], -1])

    return call
