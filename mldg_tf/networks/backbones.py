"""Pretrained image backbones from keras-hub, as models from pixels to one vector."""

import json
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError, listing
from mldg_tf.networks import alexnet
from mldg_tf.networks.augmentation import Augmentation, TokenSampling

HANDLES = {
    "dinov2-small": "hf://facebook/dinov2-small",
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
}
IMAGE_SIZE = 224
_TRANSFORMER_BLOCKS = ("DINOV2Layer", "ViTEncoderBlock")
_LAST_BLOCKS = 4
_TOKEN_SHARE = 0.5


def is_alexnet(name: str) -> bool:
    return name == "alexnet" or name.lower().endswith(".onnx")


def trunk(name: str, image_size: int, tune: str = "none") -> keras.Model:
    """Returns a model from RGB values (0 to 255) to features.

    A convolutional backbone gives the mean over positions; a transformer gives its class token
    and its mean patch token.

    Args:
        name: A key of `HANDLES`, any keras-hub handle or preset folder, "alexnet", or its file.
        image_size: The side of the square input.
        tune: What is trainable: "none", the "last" stage, or "all". BatchNorm never is.
    """
    name = os.path.expanduser(name)
    if is_alexnet(name):
        model = alexnet.load(name, image_size)
        for layer in model.layers:
            layer.trainable = tune == "all" or (tune == "last" and layer.name.startswith("fc"))
        return model
    shape = (image_size, image_size, 3)
    backbone, scale, offset = _load(HANDLES.get(name, name), shape)
    _set_trainable(backbone, tune)
    pixels = keras.Input(shape, name="pixels")
    scaled = keras.layers.Rescaling(scale, offset)(pixels)
    outputs = backbone(keras.tree.map_structure(lambda _: scaled, backbone.input))
    if len(getattr(outputs, "shape", ())) == 4:
        features = keras.layers.GlobalAveragePooling2D()(outputs)
    elif len(getattr(outputs, "shape", ())) == 3:
        first_patch = 1 + getattr(backbone, "num_register_tokens", 0)
        patches = keras.layers.GlobalAveragePooling1D()(outputs[:, first_patch:])
        features = keras.layers.Concatenate()([outputs[:, 0], patches])
    else:
        raise UserError(f"Backbone {name!r} gives neither a feature map nor tokens.")
    return keras.Model(pixels, features, name="trunk")


def parts(name: str, image_size: int, tune: str) -> tuple[keras.Model | None, keras.Model | None]:
    """Returns the trunk as a part that can be run once and cached, and a part that trains.

    Either can be absent. The part that trains is its augmentation and then a model, which for the
    last stage of DINOv2 gives the class token alone. The arguments are those of `trunk`.
    """
    whole = trunk(name, image_size, tune)
    if tune == "none":
        return whole, None
    pixels, rescaling, backbone, *_ = whole.layers
    if tune == "last" and type(backbone).__name__ == "DINOV2Backbone":
        return _cut_at_tokens(pixels.output, rescaling, backbone)
    return None, keras.Sequential([keras.Input(whole.input.shape[1:]), Augmentation(), whole])


def _cut_at_tokens(
    pixels: keras.KerasTensor, rescaling: keras.Layer, backbone: keras.Model
) -> tuple[keras.Model, keras.Model]:
    x, blocks = pixels, backbone.encoder.layers
    for layer in [rescaling, backbone.embeddings, *blocks[:-_LAST_BLOCKS]]:
        x = layer(x)
    # The cache stores float16, and an export should see the same numbers.
    frozen = keras.Model(pixels, keras.ops.cast(x, "float16"), name="trunk")
    sampling = [
        keras.Input(x.shape[1:]),
        TokenSampling(1 + backbone.num_register_tokens, _TOKEN_SHARE),
    ]
    x = tokens = keras.Input((None, x.shape[-1]))
    for block in blocks[-_LAST_BLOCKS:-1]:
        x = block(x)
    x = backbone.layernorm(_class_token_after(blocks[-1], x))
    last = keras.Model(tokens, x[:, 0], name="last-blocks")
    return frozen, keras.Sequential([*sampling, last])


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


def _load(handle: str, shape: tuple[int, int, int]) -> tuple[keras.Model, Any, Any]:
    import keras_hub

    try:
        backbone = keras_hub.models.Backbone.from_preset(handle, image_shape=shape)
        converter = keras_hub.layers.ImageConverter.from_preset(handle)
        if converter is None:
            return backbone, *_transformers_scaling(handle)
    # keras-hub passes on whatever its several download clients and converters raise.
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(
            f"Could not load backbone {handle!r}: {cause[:200]} Choose mlp, cnn, alexnet, "
            f"{listing(HANDLES)}, or a keras-hub image preset by handle or folder. A pretrained "
            "backbone needs the network the first time."
        ) from error
    scale, offset = converter.scale, converter.offset
    return backbone, 1.0 if scale is None else scale, 0.0 if offset is None else offset


def _transformers_scaling(handle: str) -> tuple[list[float], list[float]]:
    """Reads the pixel scaling of a transformers checkpoint, which keras-hub does not convert."""
    import huggingface_hub

    name = "preprocessor_config.json"
    if handle.startswith("hf://"):
        path = Path(huggingface_hub.hf_hub_download(handle.removeprefix("hf://"), name))
    else:
        path = Path(handle, name)
    config = json.loads(path.read_text())
    mean, deviation = np.array(config["image_mean"]), np.array(config["image_std"])
    return (1 / (255 * deviation)).tolist(), (-mean / deviation).tolist()


def _set_trainable(backbone: keras.Model, tune: str) -> None:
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
    if len(levels) < 2:
        raise UserError(f"The last stage of {backbone.name} is unknown. Use tune=none or tune=all.")
    return keras.Model(levels[-2], backbone.output).layers
