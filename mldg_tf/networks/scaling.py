"""Standardisation, as a layer that ships inside the exported model."""

from collections.abc import Iterable

import keras
import numpy as np
from sklearn.preprocessing import StandardScaler

_TINY = 1e-5  # Keras floors a deviation at 1e-7, so smaller ones are magnified first.


def standardizer(chunks: Iterable[np.ndarray]) -> keras.Layer:
    """Returns a layer that gives each entry of the last axis mean 0 and variance 1."""
    scaler = StandardScaler()
    for chunk in chunks:
        scaler.partial_fit(chunk.reshape(-1, chunk.shape[-1]).astype(np.float64))
    zoom = np.where(scaler.scale_ < _TINY, 1 / scaler.scale_, 1)
    mean, variance = (zoom * scaler.mean_).tolist(), np.square(zoom * scaler.scale_).tolist()
    layers = [
        keras.layers.Rescaling(zoom.tolist()),
        keras.layers.Normalization(mean=mean, variance=variance),
    ]
    return keras.Sequential(layers)
