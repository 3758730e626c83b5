"""Steps from a series [samples, channels] to a vector, so that the table learners can read it."""

import numpy as np

from mldg_tf import seeds
from mldg_tf.learners.stock.base import Step
from mldg_tf.networks.series import RandomFilters, Summary

_BANDS, _LAGS, _SMOOTHED = 12, 10, 7
_POSITIONS_A_CHANNEL = 64
_FILTERS, _TAPS, _DILATIONS = 96, 9, 4


def summary(length: int, channels: int) -> Step:
    frequencies = np.arange(length // 2 + 1)
    edges = np.unique(np.geomspace(1, len(frequencies), _BANDS + 1).round())
    bands = (frequencies[:, None] >= edges[:-1]) & (frequencies[:, None] < edges[1:])
    lags = np.unique(np.geomspace(1, max(length // 3, 1), _LAGS).round())
    return Summary, {
        "channels": np.zeros(channels, np.float32),
        "taps": np.zeros(_SMOOTHED, np.float32),
        "bands": bands.astype(np.float32),
        "lags": np.cos(2 * np.pi * np.outer(frequencies, lags) / length).astype(np.float32),
    }


def random_filters(length: int, channels: int) -> Step:
    """Each filter reads a few channels, as in ROCKET (Dempster et al., arXiv 1910.13051)."""
    random, shape = seeds.generator("filters"), (_DILATIONS, _TAPS, channels, _FILTERS)
    draws = random.random((_DILATIONS, 1, channels, _FILTERS))
    read = (draws == draws.min(axis=2, keepdims=True)) | (draws < 0.5 / channels)
    kernels = random.normal(size=shape)
    kernels = (kernels - kernels.mean(axis=1, keepdims=True)) * read
    kernels /= np.sqrt(np.sum(kernels**2, axis=(1, 2), keepdims=True))
    dilations = np.geomspace(1, max((length - 1) // (2 * _TAPS), 1), _DILATIONS).round()
    places = np.arange(0, length, -(-length // (_POSITIONS_A_CHANNEL * channels)))  # Bounds memory.
    times = places[:, None] + dilations[:, None, None] * (np.arange(_TAPS) - _TAPS // 2)
    return RandomFilters, {
        "kernels": kernels.astype(np.float32),
        "times": times.clip(0, length - 1).astype(np.int32),
    }


BY_NAME = {"summary": summary, "filters": random_filters}
