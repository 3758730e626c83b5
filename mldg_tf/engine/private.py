"""The layers inside a network, at any depth."""

import keras


def layers_of(layer: keras.Layer, kind: type | tuple[type, ...] = keras.Layer) -> list[keras.Layer]:
    """Returns those of a layer and the layers inside it that are of this kind, outermost first."""
    # Keras has no public way to list them.
    return [inner for inner in layer._flatten_layers() if isinstance(inner, kind)]
