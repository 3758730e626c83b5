"""Work that no fold, seed or method changes: done once, and kept in the cache."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import files
from mldg_tf.data import cache
from mldg_tf.data.dataset import Dataset
from mldg_tf.engine import bfloat16, hub
from mldg_tf.engine.private import layers_of
from mldg_tf.networks.identity import weights_digest
from mldg_tf.networks.pixels import Framing

_BATCH, _AT_ONCE = 8, 2

Batches = Iterator[np.ndarray]


def of_images(trunk: keras.Model, dataset: Dataset, framing: Framing, precision: str) -> np.ndarray:
    """Returns a trunk's outputs. Threads decode the next images while it runs."""
    others = [] if (framing.key[1], precision) == (None, "float32") else [framing.key, precision]
    key = files.fingerprint(dataset.digests.tobytes(), framing.size, fingerprint(trunk), *others)
    read = functools.partial(dataset.inputs.pixels, framing, _BATCH)
    return _cached(key, trunk, len(dataset), read, precision)


def of_tokens(blocks: keras.Model, tokens: np.ndarray, key: str) -> np.ndarray:
    """Returns the last blocks' outputs on cached tokens. `key` names both."""

    def read(start: int) -> Batches:
        return (tokens[row : row + _BATCH] for row in range(start, len(tokens), _BATCH))

    return _cached(key, blocks, len(tokens), read, "float32")


def compiled(
    model: keras.Model, shape: tuple[int, ...], precision: str
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the model as a fast function of one batch."""
    halved = precision == "bfloat16"
    # On a CPU, only oneDNN's kernels are fast in bfloat16, and XLA does not call them.
    xla = bool(tf.config.get_visible_devices("GPU")) or (hub.has_attention(model) and not halved)
    blocks = bfloat16.blocks(model) if halved else contextlib.nullcontext

    @tf.function(jit_compile=xla, autograph=False)
    def run(x: tf.Tensor) -> tf.Tensor:
        with blocks():
            return model(x, training=False)

    traced = run.get_concrete_function(tf.TensorSpec([_BATCH, *shape]))

    def outputs(batch: np.ndarray) -> np.ndarray:
        # One shape, so that the model compiles once.
        full = np.resize(batch, (_BATCH, *batch.shape[1:])).astype(np.float32)
        return traced(full).numpy()[: len(batch)]

    return outputs


def _cached(
    key: str, model: keras.Model, count: int, read: Callable[[int], Batches], precision: str
) -> np.ndarray:
    def compute(start: int) -> Batches:
        batches = read(start)
        first = next(batches)
        outputs = compiled(model, first.shape[1:], precision)
        # Two batches at a time keep the cores busy between the large products.
        batches = itertools.chain([first], batches)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            while group := list(itertools.islice(batches, _AT_ONCE)):
                yield from pool.map(outputs, group)

    shape = (count, *model.output.shape[1:])
    return cache.array(key, shape, model.output.dtype, compute, "Computing features")


def fingerprint(part: keras.Model) -> str:
    """Names a pretrained model by its weights and its scaling of pixels."""
    layers = layers_of(part, keras.layers.Rescaling)
    return files.fingerprint(
        weights_digest(part), *(v for a in layers for v in (a.scale, a.offset))
    )
