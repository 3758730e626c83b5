"""Describing a user's code, so that a changed network or method never reuses a run."""

import dataclasses
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import files
from mldg_tf.engine.private import layers_of

# Their versions name their code.
_LIBRARIES = {"mldg_tf", "keras", "keras_hub", "tensorflow", "numpy", *sys.stdlib_module_names}
_DEPTH = 8


def architecture(network: keras.Model) -> list[Any]:
    """Describes a network's layers, less their names, which Keras numbers anew."""

    def settings(layer: keras.Layer) -> dict[str, Any]:
        public = {k: v for k, v in vars(layer).items() if k[0] != "_" and "name" not in k}
        return {**public, "class": type(layer), "trainable": layer.trainable}

    return [described(settings(layer)) for layer in layers_of(network)]


def described(value: Any, depth: int = _DEPTH) -> Any:
    """Returns, as JSON can hold it, a value or code with all the values that it refers to."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | tf.Tensor) and not tf.is_symbolic_tensor(value):
        return files.fingerprint(repr(np.asarray(value).ravel().tolist()))
    if not depth:
        return None
    return [described(part, depth - 1) for part in _parts(value)]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=str) for part in (str(key), value[key])]
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CodeType):
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if isinstance(value, staticmethod | classmethod | types.MethodType):
        return [value.__func__]
    if isinstance(value, type | types.FunctionType):
        name = [value.__module__, value.__qualname__]
        if value.__module__.partition(".")[0] in _LIBRARIES:
            return name
        if isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if k[0] != "_" or callable(v)}
            return [*name, own, *value.__bases__]
        seen = inspect.getclosurevars(value)
        captured = {k: v for k, v in {**seen.globals, **seen.nonlocals}.items() if k != "__class__"}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, captured]
    is_setting = isinstance(
        value, keras.Regularizer | keras.constraints.Constraint | types.SimpleNamespace
    )
    if is_setting or dataclasses.is_dataclass(value):
        return [type(value), getattr(value, "__dict__", None)]
    return []


def weights_digest(network: keras.Layer) -> bytes:
    digest = hashlib.sha256()
    for weight in network.weights:
        digest.update(weight.numpy().tobytes())
    return digest.digest()
