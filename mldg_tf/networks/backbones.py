"""Pretrained image backbones from keras-hub, as models from pixels to one vector."""

import json
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from mldg_tf.engine import hub
from mldg_tf.errors import UserError, cause_of, listing
from mldg_tf.networks import alexnet, siglip
from mldg_tf.networks.augmentation import Augmentation, TokenSampling
from mldg_tf.networks.pixels import Framing

HANDLES = {
    "siglip": "hf://google/siglip-base-patch16-224",
    "dinov2-small": "hf://facebook/dinov2-small",
    "dinov2-base": "hf://facebook/dinov2-base",
    "resnet18": "hf://timm/resnet18.a1_in1k",
    "resnet50": "hf://timm/resnet50.a1_in1k",
}
IMAGE_SIZE = 224
_TOKEN_SHARE = 0.5
_PREPROCESSOR = "preprocessor_config.json"


def is_alexnet(name: str) -> bool:
    return name == "alexnet" or name.lower().endswith(".onnx")


def trunk(name: str, image_size: int, tune: str = "none") -> keras.Model:
    """Returns a model from RGB values (0 to 255) to features.

    A convolutional backbone gives the mean over positions; a transformer gives its class token,
    if it has one, and its mean patch token. SigLIP gives its own pooled output.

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
    hub.set_trainable(backbone, tune)
    pixels = keras.Input(shape, name="pixels")
    scaled = keras.layers.Rescaling(scale, offset)(pixels)
    outputs = backbone(keras.tree.map_structure(lambda _: scaled, backbone.input))
    if len(getattr(outputs, "shape", ())) == 4:
        features = keras.layers.GlobalAveragePooling2D()(outputs)
    elif len(getattr(outputs, "shape", ())) == 3:
        special = hub.special_tokens(backbone)
        patches = keras.layers.GlobalAveragePooling1D()(outputs[:, special:])
        features = keras.layers.Concatenate()([outputs[:, 0], patches]) if special else patches
    elif len(getattr(outputs, "shape", ())) == 2:
        features = outputs
    else:
        raise UserError(f"Backbone {name!r} gives neither a feature map nor tokens.")
    model = keras.Model(pixels, features, name="trunk")
    try:
        model(np.zeros((1, *shape), np.float32))
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        raise UserError(
            f"Backbone {name!r} cannot take image_size={image_size}. Pass the size that it knows."
        ) from error
    return model


def parts(name: str, image_size: int, tune: str) -> tuple[keras.Model | None, keras.Model | None]:
    """Returns the trunk as a part that can be run once and cached, and a part that trains.

    Either can be absent. The part that trains is its augmentation and then a model, which for the
    last stage of DINOv2 gives the class token alone. The arguments are those of `trunk`.
    """
    whole = trunk(name, image_size, tune)
    if tune == "none":
        return whole, None
    pixels, rescaling, backbone, *_ = whole.layers
    if tune == "last" and hub.can_be_cut(backbone):
        tokens, last = hub.cut_at_tokens(backbone, rescaling(pixels.output))
        # The cache stores float16, and an export should see the same numbers.
        frozen = keras.Model(pixels.output, keras.ops.cast(tokens, "float16"), name="trunk")
        sampling = TokenSampling(hub.special_tokens(backbone), _TOKEN_SHARE)
        return frozen, keras.Sequential([keras.Input(tokens.shape[1:]), sampling, last])
    return None, keras.Sequential([keras.Input(whole.input.shape[1:]), Augmentation(), whole])


def framing(name: str, image_size: int) -> Framing:
    """Returns how a checkpoint of transformers resizes images. Others take them whole."""
    name = os.path.expanduser(name)
    config = {} if is_alexnet(name) else _config(HANDLES.get(name, name), _PREPROCESSOR)
    method = "bicubic" if config.get("resample") == Image.Resampling.BICUBIC else "bilinear"
    if not config.get("do_center_crop"):
        return Framing(image_size, method)
    # A size is a number, or a dict with the shortest edge or else the height and the width.
    resized, kept = (max(keras.tree.flatten(config[key])) for key in ("size", "crop_size"))
    return Framing(image_size, method, min(kept / resized, 1.0))


def _load(handle: str, shape: tuple[int, int, int]) -> tuple[keras.Model, Any, Any]:
    import keras_hub

    try:
        if (config := _config(handle, "config.json")).get("model_type") == "siglip":
            weights = _file(handle, "model.safetensors")
            return siglip.load(config, weights, shape[0]), *_transformers_scaling(handle)
        backbone = keras_hub.models.Backbone.from_preset(handle, image_shape=shape)
        converter = keras_hub.layers.ImageConverter.from_preset(handle)
        if converter is None:
            return backbone, *_transformers_scaling(handle)
    except UserError:
        raise
    # keras-hub passes on whatever its several download clients and converters raise.
    except Exception as error:
        raise UserError(
            f"Could not load backbone {handle!r}: {cause_of(error)} Choose mlp, cnn, alexnet, "
            f"{listing(HANDLES)}, or a keras-hub image preset by handle or folder. A pretrained "
            "backbone needs the network the first time, and some, such as ViT, need the "
            "image_size that they were trained at."
        ) from error
    scale, offset = converter.scale, converter.offset
    return backbone, 1.0 if scale is None else scale, 0.0 if offset is None else offset


def _transformers_scaling(handle: str) -> tuple[list[float], list[float]]:
    """Reads the pixel scaling of a transformers checkpoint, which keras-hub does not convert."""
    config = _config(handle, _PREPROCESSOR)
    mean, deviation = np.array(config["image_mean"]), np.array(config["image_std"])
    return (1 / (255 * deviation)).tolist(), (-mean / deviation).tolist()


def _file(handle: str, name: str) -> Path:
    import huggingface_hub

    if handle.startswith("hf://"):
        return Path(huggingface_hub.hf_hub_download(handle.removeprefix("hf://"), name))
    return Path(handle, name)


def _config(handle: str, name: str) -> dict[str, Any]:
    """Returns one of a checkpoint's JSON files, or nothing if it has none of that name."""
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return json.loads(_file(handle, name).read_text())
    except EntryNotFoundError, FileNotFoundError:
        return {}
