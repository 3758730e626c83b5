"""Work that no fold, seed or method changes: done once, and kept in the cache."""

import functools
import hashlib
from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import files
from mldg_tf.data import cache
from mldg_tf.data.dataset import Dataset
from mldg_tf.engine import hub
from mldg_tf.engine.private import layers_of

_BATCH = 16

Batches = Iterator[np.ndarray]


def of_images(trunk: keras.Model, dataset: Dataset) -> np.ndarray:
    """Returns a trunk's outputs. Threads decode the next images while it runs."""
    size = trunk.input.shape[1]
    key = files.fingerprint(dataset.digests.tobytes(), size, fingerprint(trunk))
    read = functools.partial(dataset.inputs.pixels, size, _BATCH)
    return _cached(key, trunk, len(dataset), read)


def of_tokens(blocks: keras.Model, tokens: np.ndarray, key: str) -> np.ndarray:
    """Returns the last blocks' outputs on cached tokens. `key` names both."""

    def read(start: int) -> Batches:
        return (tokens[row : row + _BATCH] for row in range(start, len(tokens), _BATCH))

    return _cached(key, blocks, len(tokens), read)


def compiled(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the model as a fast function of one batch."""
    xla = bool(tf.config.get_visible_devices("GPU")) or hub.has_attention(model)
    run = tf.function(lambda x: model(x, training=False), jit_compile=xla, autograph=False)

    def outputs(batch: np.ndarray) -> np.ndarray:
        # One shape, so that the model compiles once.
        full = np.resize(batch, (_BATCH, *batch.shape[1:])).astype(np.float32)
        return run(full).numpy()[: len(batch)]

    return outputs


def _cached(key: str, model: keras.Model, count: int, read: Callable[[int], Batches]) -> np.ndarray:
    def compute(start: int) -> Batches:
        return map(compiled(model), read(start))

    shape = (count, *model.output.shape[1:])
    return cache.array(key, shape, model.output.dtype, compute, "Computing features")


def weights_digest(network: keras.Model) -> bytes:
    digest = hashlib.sha256()
    for weight in network.weights:
        digest.update(weight.numpy().tobytes())
    return digest.digest()


def fingerprint(part: keras.Model) -> str:
    """Names a pretrained model by its weights and its scaling of pixels."""
    layers = layers_of(part, keras.layers.Rescaling)
    return files.fingerprint(
        weights_digest(part), *(v for a in layers for v in (a.scale, a.offset))
    )
