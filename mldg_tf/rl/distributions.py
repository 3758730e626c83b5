"""A policy's outputs as a distribution over actions: categorical or Gaussian."""

import functools
import itertools

import tensorflow as tf

from mldg_tf.rl.algorithm import Chooser
from mldg_tf.rl.spaces import Actions

_LOG_DEVIATION = (-3.0, 0.5)  # The range of a Gaussian policy's, where the bounds are at -1 and 1.


def sampler(actions: Actions, shape: tuple[int, int], seed: tf.Tensor) -> Chooser:
    """Draws the noise for a rollout [T, B], and returns how to act on it."""
    if not actions.discrete:
        noise = tf.random.stateless_normal([*shape, actions.size], seed)

        def gaussian(outputs: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
            mean, log_deviation = _gaussian(tf.cast(outputs, tf.float32))
            return mean + tf.exp(log_deviation) * noise[index]

        return gaussian
    each = [actions.size] if actions.counts else []
    # On a CPU, XLA draws float64 numbers several times as fast as float32 ones.
    draws = tf.cast(
        tf.random.stateless_uniform([*shape, *each], seed, dtype=tf.float64), tf.float32
    )

    def several(outputs: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
        parts = tf.split(outputs, actions.counts, axis=-1)
        chosen = map(_categorical, parts, tf.unstack(draws[index], axis=-1), strict=True)
        return tf.stack(list(chosen), axis=-1)

    return several if each else lambda outputs, index: _categorical(outputs, draws[index])


def log_probability(outputs: tf.Tensor, taken: tf.Tensor, actions: Actions) -> tf.Tensor:
    """Maps outputs [T, B, K] and the actions taken to [T, B], up to a constant."""
    if actions.counts:
        parts = zip(tf.split(outputs, actions.counts, -1), tf.unstack(taken, axis=-1), strict=True)
        return sum(log_probability(part, own, Actions(part.shape[-1])) for part, own in parts)
    if actions.discrete:
        logits = _by_action(outputs)
        chosen = sum(tf.where(taken == index, logit, 0) for index, logit in enumerate(logits))
        return chosen - tf.math.log(sum(map(tf.exp, logits)))
    mean, log_deviation = _gaussian(outputs)
    distance = (tf.cast(taken, outputs.dtype) - mean) * tf.exp(-log_deviation)
    return -tf.reduce_sum(tf.square(distance) / 2 + log_deviation, axis=-1)


def _by_action(logits: tf.Tensor) -> list[tf.Tensor]:
    """Returns each action's logit, less the largest.

    On a CPU, XLA's reductions over a short last axis are several times slower.
    """
    columns = tf.unstack(logits, axis=-1)
    largest = tf.stop_gradient(functools.reduce(tf.maximum, columns))
    return [column - largest for column in columns]


def _categorical(logits: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    *sums, total = itertools.accumulate(map(tf.exp, _by_action(tf.cast(logits, tf.float32))))
    below = (tf.cast(partial < draws * total, tf.int32) for partial in sums)
    return sum(below, tf.zeros_like(draws, tf.int32))


def _gaussian(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean, raw = tf.split(outputs, 2, axis=-1)
    low, high = _LOG_DEVIATION
    return mean, low + (high - low) * tf.sigmoid(raw + 1)
