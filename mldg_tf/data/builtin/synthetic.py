"""`synthetic`: nine domains in the plane, each with a random curve for its class boundary."""

import numpy as np

from mldg_tf import seeds
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.kinds import Array
from mldg_tf.data.options import ReadOptions

DOMAINS = 9
_POINTS = 200
_AMPLITUDE = (0.15, 0.45)
_HALF_WAVES = (1.0, 3.0)


def boundary(draw: int, domain: int, across: np.ndarray) -> np.ndarray:
    """Returns the height of a domain's boundary: the diagonal plus a sine wave of its own."""
    random = seeds.generator("synthetic", draw, "boundary", domain)
    amplitude, waves = random.uniform(*_AMPLITUDE), random.uniform(*_HALF_WAVES)
    return across + amplitude * np.sin(waves * np.pi / 2 * across + random.uniform(0, 2 * np.pi))


def read(options: ReadOptions, draw: int = 0) -> Dataset:
    """Points are uniform in [-1, 1]^2, and their class is whether they lie above the boundary."""
    points = seeds.generator("synthetic", draw, "points").uniform(-1, 1, (DOMAINS, _POINTS, 2))
    above = [y > boundary(draw, d, x) for d, (x, y) in enumerate(points.transpose(0, 2, 1))]
    labels = np.where(np.ravel(above), "above", "below")
    domains = np.repeat([f"domain{d + 1}" for d in range(DOMAINS)], _POINTS)
    return assemble(
        "synthetic", Array(points.reshape(-1, 2).astype(np.float32)), labels, domains, options
    )
