"""DINOv2 features from JPEG files, decoding included: ours, and by `transformers` in float32."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

_SIZE, _BATCH = 224, 16


def ours(folder: Path) -> Callable[[], Any]:
    import mldg_tf
    from mldg_tf.networks import backbones
    from mldg_tf.pipeline import frozen

    os.environ["MLDG_TF_CACHE"] = tempfile.mkdtemp(dir=folder.parent)
    dataset, trunk = mldg_tf.data.load(folder), backbones.trunk("dinov2-small", _SIZE)
    # A real job compiles once for thousands of images, and so do the repeats here.
    outputs = frozen.compiled(trunk)
    return lambda: list(map(outputs, dataset.inputs.pixels(_SIZE, _BATCH)))


def peer(folder: Path) -> Callable[[], Any]:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    paths = sorted(folder.rglob("*.jpg"))

    @torch.inference_mode()
    def features(start: int) -> Any:
        images = [Image.open(p).resize((_SIZE, _SIZE)) for p in paths[start : start + _BATCH]]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 58.0 - 2.0
        tokens = model(pixel_values=pixels).last_hidden_state
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)

    return lambda: list(map(features, range(0, len(paths), _BATCH)))
