"""What the library knows of the insides of keras-hub's backbones."""

import math

import keras

from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError

_TRANSFORMER_BLOCKS = ("DINOV2Layer", "DINOV3Layer", "SigLIPEncoderLayer", "ViTEncoderBlock")
_LAST_BLOCKS = 4


def special_tokens(backbone: keras.Model) -> int:
    """Returns how many tokens come before the square of patches: 0 for Swin, and 2 for DeiT."""
    if hasattr(backbone, "num_register_tokens"):
        return 1 + backbone.num_register_tokens
    count = backbone.output.shape[1]
    if count is None:
        raise UserError(f"Which tokens of {backbone.name} are patches is unknown. Choose another.")
    return count - math.isqrt(count) ** 2


def can_be_cut(backbone: keras.Model) -> bool:
    return type(backbone).__name__ == "DINOV2Backbone"


def cut_at_tokens(
    backbone: keras.Model, x: keras.KerasTensor
) -> tuple[keras.KerasTensor, keras.Model]:
    """Returns the tokens before the last blocks, and a model from them to the class token."""
    blocks = backbone.encoder.layers
    for layer in [backbone.embeddings, *blocks[:-_LAST_BLOCKS]]:
        x = layer(x)
    y = tokens = keras.Input((None, x.shape[-1]))
    for block in blocks[-_LAST_BLOCKS:-1]:
        y = block(y)
    y = backbone.layernorm(_class_token_after(blocks[-1], y))
    return x, keras.Model(tokens, y[:, 0], name="last-blocks")


def _class_token_after(block: keras.Layer, tokens: keras.KerasTensor) -> keras.KerasTensor:
    """Returns `block(tokens)[:, :1]` for a sixth of the work: patches are only keys and values.

    It leaves out the dropout on the block's two branches, whose rate is 0 in every preset.
    """
    normed = block.norm1(tokens)
    attended = block.attention.attention(normed[:, :1], normed)
    x = tokens[:, :1] + block.layer_scale1(attended)
    return x + block.layer_scale2(block.mlp(block.norm2(x)))


def has_attention(model: keras.Model) -> bool:
    return any(type(layer).__name__ in _TRANSFORMER_BLOCKS for layer in layers_of(model))


def plain_mlps(model: keras.Model) -> list[keras.Layer]:
    """Returns the layers that are `fc1`, with a GELU for its `activation`, and then `fc2`."""
    mlps = (a for a in layers_of(model) if type(a).__name__ in ("DINOV2MLP", "SigLIPMLP"))
    return [layer for layer in mlps if layer.activation in ("gelu", "gelu_approximate")]


def set_trainable(backbone: keras.Model, tune: str) -> None:
    backbone.trainable = tune != "none"
    layers = layers_of(backbone)[1:]
    if tune == "last":
        stage = {id(inner) for layer in _last_stage(backbone) for inner in layers_of(layer)}
        for layer in layers:
            # A layer that holds part of the last stage must stay trainable itself.
            if not any(id(inner) in stage for inner in layers_of(layer)):
                layer.trainable = False
    for layer in layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
        # DINOv2 interpolates its position embeddings anew on loading, so changes would be lost.
        if hasattr(layer, "interpolated_position_embeddings"):
            layer.position_embeddings.trainable = False
            layer.interpolated_position_embeddings.trainable = False


def _last_stage(backbone: keras.Model) -> list[keras.Layer]:
    blocks = [a for a in layers_of(backbone) if type(a).__name__ in _TRANSFORMER_BLOCKS]
    if blocks:
        blocks.sort(key=lambda block: int(block.name.rpartition("_")[2]))
        return blocks[-_LAST_BLOCKS:]
    levels = list(getattr(backbone, "pyramid_outputs", {}).values())
    if len(levels) < 2 or len(backbone.output.shape) != 4:
        raise UserError(f"The last stage of {backbone.name} is unknown. Use tune=none or tune=all.")
    return keras.Model(levels[-2], backbone.output).layers
