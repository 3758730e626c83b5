"""Changing what chosen layers do, for the calls made inside a block."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf


class _Dispatcher:
    """Stands in for a layer's `call`. Replicas share layers, and their threads interleave."""

    def __init__(self, layer: keras.Layer):
        self.own, self.was_attribute = layer.call, "call" in vars(layer)
        self.replacements: list[tuple[int, Callable[..., Any]]] = []

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        call = self.own
        for thread, replacement in self.replacements:
            if thread == threading.get_ident():
                call = functools.partial(replacement, call)
        return call(*arguments, **options)


@contextlib.contextmanager
def replaced_calls(layers: Sequence[keras.Layer], call: Callable[..., Any]) -> Iterator[None]:
    """Runs `call(layer, own_call, *arguments)` in place of each layer's own.

    Rebuilding a model around a layer works only for an unnested Functional one. This works for any.
    """
    entries = [(threading.get_ident(), functools.partial(call, layer)) for layer in layers]
    for layer, entry in zip(layers, entries, strict=True):
        if not isinstance(layer.call, _Dispatcher):
            vars(layer)["call"] = _Dispatcher(layer)
        layer.call.replacements.append(entry)
    try:
        yield
    finally:
        for layer, entry in zip(layers, entries, strict=True):
            layer.call.replacements.remove(entry)
            if not layer.call.replacements:
                dispatcher = vars(layer).pop("call")
                if dispatcher.was_attribute:
                    vars(layer)["call"] = dispatcher.own


def tapped(
    layers: Sequence[keras.Layer], tap: Callable[[keras.Layer, tf.Tensor], tf.Tensor]
) -> Any:
    """Passes these layers' inputs through `tap`."""
    return replaced_calls(
        layers, lambda layer, own, inputs, *a, **k: own(tap(layer, inputs), *a, **k)
    )
