"""The low-rank Tucker model, published as AlexNet+TF."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError
from mldg_tf.models.auxiliary import Parts, WithParts
from mldg_tf.models.supervised import SupervisedModel

_FACTORED = (keras.layers.Dense, keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)


@keras.saving.register_keras_serializable(package="mldg_tf")
class Tucker(WithParts, SupervisedModel):
    """Descends mean_s L_s(T z_s), where T = G x_1 U_1 ... x_M U_M replaces each kernel.

    T's last axis has a slice for each source and a shared one. Source s uses its own plus the
    shared one, and an unseen domain uses the shared one, which each step writes into the network.

    The paper starts from networks fine-tuned on each source, cut at an error that leaves them
    nearly whole. We start from the network's own kernels, with the sources' slices at zero, so
    that the budget equals that of other methods. Biases are shared. The ranks fix the shapes, so a
    search varies only the learning rate.

    Args:
        network: A Keras model with dense or convolutional layers.
        rank: The share of its full rank that each channel axis keeps. Under 1, it alters
            pretrained kernels from the start.
        domain_rank: The rank of the last axis.

    Reference: Li, Yang, Song and Hospedales, "Deeper, Broader and Artier Domain Generalization",
    2017.
    """

    least_domains = 2

    def __init__(
        self, network: keras.Model, *, rank: float = 1.0, domain_rank: int = 2, **kwargs: Any
    ):
        if not 0 < rank <= 1 or domain_rank < 1:
            raise UserError(
                f"Ranks must be positive, and `rank` at most 1. Received: {rank}, {domain_rank}"
            )
        sizes = kwargs.pop("sizes", None)
        super().__init__(network, **kwargs)
        self.rank, self.domain_rank = rank, domain_rank
        self.restore_parts(sizes)

    def kernels(self) -> list[keras.Variable]:
        layers = layers_of(self.network, _FACTORED)
        factored = {id(layer.kernel) for layer in layers}
        return [variable for variable in self.network.trainable_weights if id(variable) in factored]

    def build_parts(self, parts: Parts, **sizes: Any) -> None:
        if not self.kernels():
            raise UserError("Tucker needs a network with trainable dense or convolutional layers.")
        parts.factors = []
        for kernel in self.kernels():
            # The shared slice takes the first column alone, and the sources differ in the others.
            mixing = np.array(
                keras.initializers.RandomNormal(stddev=0.5)(
                    (sizes["domains"] + 1, self.domain_rank)
                )
            )
            mixing[:, 0], mixing[-1] = 0, np.arange(self.domain_rank) == 0
            values = [*_decompose(kernel.numpy(), self.rank, self.domain_rank), mixing]
            own = [
                parts.add_weight(shape=v.shape, initializer="zeros", dtype=kernel.dtype)
                for v in values
            ]
            for variable, value in zip(own, values, strict=True):
                variable.assign(value)
            parts.factors.append(own)

    def slices(self, selectors: tf.Tensor) -> list[tf.Tensor]:
        """Maps rows z [N, S + 1] to each kernel's T z, as [N, ...]."""
        kernels = []
        for core, inputs, outputs, mixing in ([v.value for v in own] for own in self.parts.factors):
            full = tf.einsum("...ab,ia->...ib", tf.einsum("...ab,ob->...ao", core, outputs), inputs)
            kernels.append(tf.tensordot(selectors @ mixing, full, 1))
        return kernels

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        count, kernels = len(self.episodes.names), self.kernels()
        shared = tf.one_hot([count], count + 1, dtype=self.variable_dtype)
        own = tf.one_hot(self.domain_ids(data), count + 1, dtype=self.variable_dtype)
        with tf.GradientTape() as tape:
            losses = self.losses_with_own_weights(data, kernels, self.slices(own + shared))
            value = tf.reduce_mean([result for _, result in losses])
        self.minimize(
            tape, value, [v for v in self.trainable_weights if id(v) not in map(id, kernels)]
        )
        for kernel, value in zip(kernels, self.slices(shared), strict=True):
            kernel.assign(value[0])
        return [loss.commit() for loss, _ in losses][-1]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rank": self.rank, "domain_rank": self.domain_rank}


def _decompose(kernel: np.ndarray, rank: float, domain_rank: int) -> list[np.ndarray]:
    """Returns the core [domain_rank, ..., a, b] and channel factors of a higher-order SVD."""
    factors = []
    for axis in (-2, -1):
        unfolded = np.moveaxis(kernel, axis, 0).reshape(kernel.shape[axis], -1)
        left = np.linalg.svd(unfolded, full_matrices=False)[0]
        factors.append(left[:, : math.ceil(rank * left.shape[1])])
    core = factors[0].T @ kernel @ factors[1]
    return [np.stack([core, *[np.zeros_like(core)] * (domain_rank - 1)]), *factors]
