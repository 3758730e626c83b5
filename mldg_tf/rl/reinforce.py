"""REINFORCE with a baseline (Williams, 1992), for discrete and continuous actions."""

import dataclasses

import keras
import tensorflow as tf

from mldg_tf.rl.algorithm import Algorithm, Chooser, Network
from mldg_tf.rl.distributions import log_probability, sampler
from mldg_tf.rl.rollout import Rollout, discounted_sums
from mldg_tf.rl.spaces import Actions

_RIDGE = 1e-3


@keras.saving.register_keras_serializable(package="mldg_tf")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Reinforce(Algorithm):
    """Descends -mean(advantage * log pi(action)), with the episodes held fixed.

    The baseline is the mean return of the domain's slots at the same decision, and advantages are
    scaled to unit size in each domain, so that domains weigh the same whatever their rewards.
    The loss's value is the negative discounted return. Its second derivative is that of this
    sampled step, which is no unbiased Hessian of the return.

    Attributes:
        state_baseline: Whether the baseline also has a quadratic function of the observation,
            fitted to each domain's rollout. It helps where starts differ widely in worth.
    """

    state_baseline: bool = False

    def explorer(
        self, actions: Actions, shape: tuple[int, int], seed: tf.Tensor, step: tf.Tensor
    ) -> Chooser:
        return sampler(actions, shape, seed)

    def loss(
        self, network: Network, fixed: Network, rollout: Rollout, actions: Actions, each: int
    ) -> tf.Tensor:
        outputs = network(rollout.observations)
        returns = discounted_sums(rollout.rewards, tf.where(rollout.ended, 0.0, self.discount))
        states = rollout.observations if self.state_baseline else None
        weights = tf.cast(advantages(returns, each, states), outputs.dtype)
        surrogate = -tf.reduce_mean(weights * log_probability(outputs, rollout.actions, actions))
        value = -tf.cast(tf.reduce_mean(returns[0]), outputs.dtype)
        return value + (surrogate - tf.stop_gradient(surrogate))


def advantages(returns: tf.Tensor, each: int, states: tf.Tensor | None = None) -> tf.Tensor:
    """Maps returns [T, domains * each] to advantages of the same shape."""
    grouped = tf.reshape(returns, [returns.shape[0], -1, each])
    # Equal returns must give exactly zero, or scaling would blow rounding errors up.
    grouped -= grouped[..., :1]
    centred = grouped - tf.reduce_mean(grouped, axis=2, keepdims=True)
    if states is not None:
        centred -= _explained(centred, tf.reshape(states, [*centred.shape, -1]))
    size = tf.sqrt(tf.reduce_mean(tf.square(centred), axis=[0, 2], keepdims=True))
    return tf.reshape(tf.math.divide_no_nan(centred, size), returns.shape)


def _explained(returns: tf.Tensor, states: tf.Tensor) -> tf.Tensor:
    """Fits centred returns [T, domains, each] by ridge regression on states and their squares."""
    features = tf.concat([states, tf.square(states)], axis=-1)
    features -= tf.reduce_mean(features, axis=2, keepdims=True)
    features = tf.math.l2_normalize(features, axis=[0, 2])
    gram = tf.einsum("tdef,tdeg->dfg", features, features) + _RIDGE * tf.eye(features.shape[-1])
    slopes = tf.linalg.solve(gram, tf.einsum("tdef,tde->df", features, returns)[..., None])
    return tf.einsum("tdef,df->tde", features, slopes[..., 0])
