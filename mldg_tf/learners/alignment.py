"""How far the sources' gradients agree at a trained model, pair by pair."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.metrics.pairwise import cosine_similarity

from mldg_tf import seeds
from mldg_tf.data.batching.examples import chunked, rows_by_name
from mldg_tf.data.names import in_order
from mldg_tf.pipeline.sources import Sources

MOST_DOMAINS = 12
_EXAMPLES = 256


def between_domains(model: keras.Model, sources: Sources) -> list[list[Any]]:
    """Returns [domain, domain, cosine] for the first sources, on a sample of each."""
    rows, loss, network = rows_by_name(sources.train.domains), sources.task.loss(), model.network
    names, gradients = in_order(list(rows))[:MOST_DOMAINS], []
    for name in names:
        sample = seeds.generator("alignment", name).permutation(rows[name])[:_EXAMPLES]
        x, y, _ = sources.train.arrays(chunked(sample, network.input_shape[1:])[0])
        with tf.GradientTape() as tape:
            value = loss(y, network(x))
        grads = tape.gradient(
            value, [v.value for v in network.trainable_weights], unconnected_gradients="zero"
        )
        gradients.append(np.concatenate([np.ravel(tf.convert_to_tensor(g)) for g in grads]))
    cosines = cosine_similarity(gradients)
    return [[a, b, float(cosines[i, j])] for i, a in enumerate(names) for j, b in enumerate(names)]
