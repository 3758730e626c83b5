"""Domain-invariant component analysis, on Nystrom features so that it scales with the rows."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
from scipy.spatial.distance import pdist
from sklearn.kernel_approximation import Nystroem

from mldg_tf import seeds
from mldg_tf.data.batching.aligned import class_indices
from mldg_tf.data.batching.examples import Examples
from mldg_tf.errors import UserError
from mldg_tf.models.auxiliary import Parts, WithParts
from mldg_tf.models.erm import ERM
from mldg_tf.models.features import flat_width
from mldg_tf.models.stepped import Setting

LANDMARKS = 1000
_EPSILON = 1e-4
_CHUNK = 4096


@keras.saving.register_keras_serializable(package="mldg_tf")
class KernelProjection(keras.layers.Layer):
    """Maps x to rbf(x, landmarks) @ matrix + offset, in the shape that x has."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        width = int(np.prod(input_shape[1:]))
        shapes = ((LANDMARKS, width), (), (LANDMARKS, width), (width,))
        self.landmarks, self.gamma, self.matrix, self.offset = (
            self.add_weight(shape=shape, initializer="zeros", trainable=False) for shape in shapes
        )

    def call(self, inputs: Any) -> Any:
        ops = keras.ops
        x, marks = ops.reshape(inputs, (-1, self.offset.shape[0])), ops.transpose(self.landmarks)
        distances = (
            ops.sum(x * x, 1, keepdims=True) - 2 * ops.matmul(x, marks) + ops.sum(marks * marks, 0)
        )
        projected = ops.matmul(ops.exp(-self.gamma * distances), self.matrix) + self.offset
        return ops.reshape(projected, (-1, *inputs.shape[1:]))


@keras.saving.register_keras_serializable(package="mldg_tf")
class DICA(WithParts, ERM):
    """Projects inputs on the kernel directions that predict the class and vary least by domain.

    With centred features Z, M = Z'Z, the covariance D of the domains' means and
    A = Z'Y (Y'Y + n eps I)^-1 Y'Z, the directions are the leading solutions of
    A M v / n = g (M (D + I) + ridge I) v. There are at most classes - 1. The network then trains
    on them, standardised and padded with zeros to its input's size.

    The paper solves an n by n problem. Ours is that problem on 1,000 Nystrom features of an RBF
    kernel, whose width is `bandwidth` times the median distance, so time is linear in the rows.
    The landmarks are drawn from a Gaussian with the inputs' mean and covariance, since they are
    saved with the model and so must not be examples.

    Reference: Muandet, Balduzzi and Scholkopf, "Domain Generalization via Invariant Feature
    Representation", 2013.
    """

    ridge = Setting()
    bandwidth = Setting()
    search_space: ClassVar = {"ridge": (0.1, 10.0), "bandwidth": (0.5, 2.0)}
    least_domains, runs_on_replicas = 2, False
    needs_classes = needs_flat_inputs = True

    def __init__(
        self, network: keras.Model, *, ridge: float = 0.1, bandwidth: float = 1.0, **kwargs: Any
    ):
        super().__init__(network, **kwargs)
        self.ridge, self.bandwidth = ridge, bandwidth

    def measure(self, batch: Any) -> dict[str, Any]:
        flat_width(self, batch[0]["x"])
        return {**super().measure(batch), "shape": list(batch[0]["x"].shape[1:])}

    def build_parts(self, parts: Parts, **sizes: Any) -> None:
        parts.projection = KernelProjection()
        parts.projection.build((None, *sizes["shape"]))

    def prepare(self, batch: Any) -> None:
        examples = self.fitting.examples
        if examples is None:
            raise UserError("DICA needs all the examples at once: give it arrays, not `episodes`.")
        classes = class_indices(examples.y, "DICA")
        super().prepare(batch)
        if self.steps_taken == 0:
            self.parts.projection.set_weights(self._solve(examples, classes))

    def call(self, inputs: Any, training: bool = False) -> Any:
        return self.network(
            self.parts.projection(inputs) if self.sizes else inputs, training=training
        )

    def predictor(self) -> keras.Model:
        return self.traced_predictor()

    def _solve(self, examples: Examples, classes: np.ndarray) -> list[np.ndarray]:
        def flat(rows: np.ndarray) -> np.ndarray:
            return examples.x[rows].reshape(len(rows), -1).astype(np.float64)

        random = seeds.generator(self.seed, "landmarks")
        sample = flat(random.permutation(len(examples))[:LANDMARKS])
        distances, centre = pdist(sample[:300]), sample.mean(axis=0)
        mixing = random.normal(0, len(sample) ** -0.5, (len(sample), len(sample)))
        marks = centre + mixing @ (sample - centre)
        if not distances.any() or not self.bandwidth:
            raise UserError("DICA needs inputs that differ, and a bandwidth above 0.")
        gamma = 0.5 / (self.bandwidth * np.median(distances[distances > 0])) ** 2
        kernel = Nystroem(gamma=gamma, n_components=len(marks), random_state=0).fit(marks)
        domains = np.unique(examples.domains, return_inverse=True)[1]
        mean, directions = components(
            lambda rows: kernel.transform(flat(rows)), classes, domains, self.ridge
        )
        directions = directions[:, : marks.shape[1]]
        weights = [np.zeros(w.shape) for w in self.parts.projection.weights]
        weights[0][: len(marks)], weights[1] = kernel.components_, np.array(gamma)
        weights[2][: len(marks), : directions.shape[1]] = kernel.normalization_.T @ directions
        weights[3][: directions.shape[1]] = -mean @ directions
        return weights


def components(
    features: Callable[[np.ndarray], np.ndarray],
    classes: np.ndarray,
    domains: np.ndarray,
    ridge: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the features' mean [m], and directions [m, k] along which they have variance 1."""
    n, counts = len(classes), np.bincount(classes)
    gram: Any = 0
    sums: Any = 0
    for rows in np.array_split(np.arange(n), -(-n // _CHUNK)):
        z = features(rows)
        groups = np.hstack(
            [labels[rows, None] == np.arange(labels.max() + 1) for labels in (classes, domains)]
        )
        gram, sums = gram + z.T @ z, sums + z.T @ groups
    by_class, by_domain = np.hsplit(sums, [len(counts)])
    mean = by_class.sum(axis=1) / n
    m, zy = gram - n * np.outer(mean, mean), by_class - np.outer(mean, counts)
    yy = np.diag(counts) - np.outer(counts, counts) / n + n * _EPSILON * np.eye(len(counts))
    d = np.atleast_2d(np.cov(by_domain / np.bincount(domains), bias=True))
    # A has the rank of the classes, so the problem shrinks to their number. It is not symmetric.
    basis = np.linalg.solve(m @ d + m + ridge * np.eye(len(m)), zy)
    values, vectors = np.linalg.eig(np.linalg.solve(yy, zy.T @ m @ basis))
    leading = np.argsort(-values.real)[: min(len(counts) - 1, len(m))]
    directions = basis @ vectors[:, leading].real
    return mean, directions / np.sqrt(
        np.maximum(np.sum(directions * (m @ directions), 0) / n, 1e-30)
    )
