"""SigLIP features from JPEG files, decoding included: ours, and by `transformers`."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_SIZE, _BATCH = 224, 8


def ours(folder: Path, precision: str) -> Callable[[], Any]:
    import mldg_tf
    from mldg_tf.networks import backbones
    from mldg_tf.pipeline import frozen

    os.environ["MLDG_TF_CACHE"] = tempfile.mkdtemp(dir=folder.parent)
    dataset, trunk = mldg_tf.data.load(folder), backbones.trunk("siglip", _SIZE)
    # A real job compiles once for thousands of images, and so do the repeats here.
    outputs = frozen.compiled(trunk, trunk.input.shape[1:], precision)
    framing = backbones.framing("siglip", _SIZE)
    return lambda: list(map(outputs, dataset.inputs.pixels(framing, _BATCH)))


def peer(folder: Path, precision: str) -> Callable[[], Any]:
    import torch
    import transformers

    model = transformers.SiglipVisionModel.from_pretrained("google/siglip-base-patch16-224")
    model = model.eval().to(getattr(torch, precision))
    paths = sorted(folder.rglob("*.jpg"))

    @torch.inference_mode()
    def features(start: int) -> Any:
        images = [Image.open(p).resize((_SIZE, _SIZE)) for p in paths[start : start + _BATCH]]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
        return model(pixel_values=pixels.to(model.dtype)).pooler_output

    return lambda: list(map(features, range(0, len(paths), _BATCH)))
