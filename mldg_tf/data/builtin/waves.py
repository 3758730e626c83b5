"""`waves`: short time series of four shapes, as five simulated sensors record them."""

import numpy as np
from scipy import signal

from mldg_tf import seeds
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.kinds import Array
from mldg_tf.data.options import ReadOptions

_LENGTH = 32
_PER_SHAPE = 100
_SHAPES = {
    "sine": np.sin,
    "square": signal.square,
    "rising": signal.sawtooth,
    "falling": lambda phase: signal.sawtooth(phase, 0),
}
# Each sensor's gain, offset, clock rate, lag and noise.
_SENSORS = (
    (1.0, 0.0, 1.0, 0.0, 0.30),
    (0.8, 0.2, 1.1, 0.2, 0.20),
    (1.3, -0.2, 0.9, 0.3, 0.40),
    (0.9, -0.3, 1.2, 0.1, 0.35),
    (1.1, 0.3, 0.8, 0.4, 0.25),
)


def read(options: ReadOptions) -> Dataset:
    random, series, labels, domains = seeds.generator("waves"), [], [], []
    for index, (gain, offset, rate, lag, noise) in enumerate(_SENSORS, start=1):
        for name, shape in _SHAPES.items():
            speed = rate * random.uniform(0.4, 0.6, (_PER_SHAPE, 1))
            phase = speed * np.arange(_LENGTH) + random.uniform(0, 2 * np.pi, (_PER_SHAPE, 1))
            clean = random.uniform(0.7, 1.3, (_PER_SHAPE, 1)) * shape(phase)
            lagged = signal.lfilter([1 - lag], [1, -lag], clean)
            series.append(gain * lagged + offset + random.normal(0, noise, lagged.shape))
            labels += [name] * _PER_SHAPE
            domains += [f"sensor{index}"] * _PER_SHAPE
    x = np.concatenate(series)[..., None].astype(np.float32)
    return assemble("waves", Array(x), labels, domains, options)
