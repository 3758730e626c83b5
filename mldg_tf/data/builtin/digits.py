"""`digits`: handwritten digits in six rotated domains. It ships with scikit-learn.

The images are from E. Alpaydin and C. Kaynak, "Optical Recognition of Handwritten Digits", UCI
Machine Learning Repository, 1998.
"""

import dataclasses
import io

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from mldg_tf import seeds
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds import Images
from mldg_tf.data.options import ReadOptions
from mldg_tf.data.readers import folders

_ANGLES = (0, 15, 30, 45, 60, 75)
_SIZE = 16


def read(options: ReadOptions) -> Dataset:
    """Deals each digit into one domain, so that no domain holds a turned copy of another's."""
    digits = load_digits()
    names, readers = [], []
    for turn, row in enumerate(seeds.generator("digits").permutation(len(digits.target))):
        angle = _ANGLES[turn % len(_ANGLES)]
        image = Image.fromarray(np.uint8(digits.images[row] * 255 / 16))
        image = image.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR)
        encoded = io.BytesIO()
        image.rotate(angle, Image.Resampling.BILINEAR).save(encoded, "PNG")
        names.append(f"rot{angle}/{digits.target[row]}/{row}.png")
        readers.append(encoded.getvalue)
    dataset = folders.from_paths("digits", Images(names, readers), options, [])
    return dataclasses.replace(dataset, suggested={"backbone": "mlp", "image_size": _SIZE})
