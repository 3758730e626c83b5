"""The image tower of a SigLIP checkpoint of transformers, which keras-hub has no converter for.

Zhai, Mustafa, Kolesnikov and Beyer, "Sigmoid Loss for Language Image Pre-Training", ICCV 2023.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors

from mldg_tf.errors import UserError

# A checkpoint's config.json leaves out what has the default value of transformers.
_DEFAULTS = {
    "patch_size": 16,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "image_size": 224,
}


def load(config: Mapping[str, Any], weights: Path, image_size: int) -> keras.Model:
    import keras_hub

    own = _DEFAULTS | config.get("vision_config", {})
    if image_size != own["image_size"]:
        raise UserError(f"SigLIP takes only image_size={own['image_size']}.")
    encoder = keras_hub.models.SigLIPVisionEncoder(
        own["patch_size"],
        own["hidden_size"],
        own["num_hidden_layers"],
        own["num_attention_heads"],
        own["intermediate_size"],
        image_shape=(image_size, image_size, 3),
        name="siglip",
    )

    def read(name: str) -> np.ndarray:
        # Opened for each tensor, or the file's pages would stay in memory beside the weights.
        with safetensors.safe_open(weights, "numpy") as file:
            return file.get_tensor(f"vision_model.{name}")

    patches, head = encoder.embedding.patch_embedding, encoder.head
    patches.kernel.assign(read("embeddings.patch_embedding.weight").transpose(2, 3, 1, 0))
    patches.bias.assign(read("embeddings.patch_embedding.bias"))
    encoder.embedding.position_embedding.set_weights([read("embeddings.position_embedding.weight")])
    for index, block in enumerate(encoder.encoder_layers):
        name, attention = f"encoder.layers.{index}", block.self_attn
        projections = zip(("q", "k", "v", "out"), _projections(attention), strict=True)
        parts = {f"self_attn.{key}_proj": layer for key, layer in projections}
        parts |= {"layer_norm1": block.layer_norm1, "layer_norm2": block.layer_norm2}
        parts |= {"mlp.fc1": block.mlp.fc1, "mlp.fc2": block.mlp.fc2}
        for key, layer in parts.items():
            _fill(layer, read(f"{name}.{key}.weight"), read(f"{name}.{key}.bias"))
    *inputs, output = _projections(head.attention)
    stacked = (np.split(read(f"head.attention.in_proj_{key}"), 3) for key in ("weight", "bias"))
    for layer, weight, bias in zip(inputs, *stacked, strict=True):
        _fill(layer, weight, bias)
    parts = {"post_layernorm": encoder.post_layer_norm, "head.attention.out_proj": output}
    parts |= {"head.layernorm": head.layer_norm}
    parts |= {"head.mlp.fc1": head.mlp.fc1, "head.mlp.fc2": head.mlp.fc2}
    for key, layer in parts.items():
        _fill(layer, read(f"{key}.weight"), read(f"{key}.bias"))
    head.probe.assign(read("head.probe"))
    return encoder


def _projections(attention: keras.layers.MultiHeadAttention) -> list[keras.Layer]:
    return [
        attention.query_dense,
        attention.key_dense,
        attention.value_dense,
        attention.output_dense,
    ]


def _fill(layer: keras.Layer, weight: np.ndarray, bias: np.ndarray) -> None:
    """PyTorch keeps a kernel as [outputs, inputs], and does not split it into heads."""
    for variable, value in zip(layer.weights, (weight.T, bias), strict=True):
        variable.assign(value.reshape(variable.shape))
