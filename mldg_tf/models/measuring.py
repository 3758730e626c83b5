"""When, and on which batches, MLDG measures the scales behind its default alpha and beta."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import seeds
from mldg_tf.engine import execution, programs
from mldg_tf.engine.programs import map_arrays
from mldg_tf.meta import scales as meta_scales
from mldg_tf.meta.derivatives import Loss, Weights, value_and_grad
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.normalization import live_batch_norms

_BATCHES = 4
_FIRST_GAP, _LONGEST_GAP = 64, 1024


class Measurer:
    """The problem that the settings were measured for, and its traced gradient."""

    def __init__(self) -> None:
        self.problem: Any = None
        self.traced: dict[Any, Any] = {}


def steps_until_due(step: int) -> int:
    """Measurements come before steps 0, 64, 128, 256, 512, and every multiple of 1,024.

    >>> [steps_until_due(step) for step in (0, 1, 64, 129, 3000)]
    [0, 63, 0, 127, 72]
    """
    return -step % min(max(1 << (step - 1).bit_length(), _FIRST_GAP), _LONGEST_GAP)


def scales(model: Any, traced: dict[Any, Any], step: int) -> meta_scales.Scales | None:
    """Measures F on a few batches. `traced` keeps the compiled gradient for the next time."""
    episodes = getattr(model.episodes, "whole", model.episodes)  # The same on every replica.
    trained_on = episodes.domains_per_batch - model.num_meta_test
    block = episodes.sample(seeds.derive(model.seed, "scales", step), _BATCHES)
    batches = [
        map_arrays(lambda a, i=i: tf.constant(a[i, : trained_on * episodes.per_domain]), block)
        for i in range(_BATCHES)
    ]
    variables = model.adapted_variables()
    weights = [variable.numpy() for variable in variables]

    def traceable(batch: Any, at: Weights) -> Weights:
        with execution.fast_convolutions(model):
            loss, scale = _loss(model, batch, variables), model.optimizer.scale_loss(1.0)
            return value_and_grad(loss, at, second_order=False, scale=scale)[1]

    key = (programs.signature(batches[0]), *map(id, variables))
    if key not in traced:
        traced.clear()
        traced[key] = programs.repeatable(traceable, model, batches[0], weights)

    def gradient(batch: Any, at: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [g.numpy() for g in traced[key](batch, list(map(tf.constant, at)))]

    gradients = (functools.partial(gradient, batch) for batch in batches)
    return meta_scales.measure(gradients, weights, model.num_meta_test / trained_on)


def _loss(model: Any, batch: Any, variables: Sequence[keras.Variable]) -> Loss:
    """Returns F, with no more examples in the network at once than a training step has."""
    most = model.micro_batch_size or model.episodes.batch_size
    if batch[0]["domain"].shape[0] <= most or live_batch_norms(model.network):
        return BatchLoss(model, batch, variables)
    return model.micro_batched(batch, variables, most, role=1)
