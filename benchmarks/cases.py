"""The problems that are timed. Every contender imports this, so it imports little."""

import dataclasses
from pathlib import Path

import numpy as np

DOMAINS = 3
ALPHA, BETA = 0.05, 1.0
RESNET_STAGES = (64, 128, 256, 512)
CNN_FILTERS = (32, 64, 64)
HEADS = 4

# Cart-pole: six sources, of which two are meta-test, and episodes of 200 steps.
LENGTHS = (0.5, 1.0, 2.0, 3.0, 4.0, 4.5)
META_TEST, HORIZON, POLICY_UNITS = 2, 200, 50
EPISODES = (16, 4)  # In each domain. The experiments use the first.

FEATURE_IMAGES = 16
# Twelve blocks of width 768 over 196 patches of 768 values, and the pooling's keys and values.
SIGLIP_FLOPS = 2 * 768 * 196 * (12 * (12 * 768 + 2 * 196) + 3 * 768)


@dataclasses.dataclass(frozen=True)
class Case:
    """A network, the examples of each domain in a batch, and the steps in one timed repeat."""

    kind: str
    shape: tuple[int, ...]
    classes: int
    per_domain: int
    steps: int
    hidden: int = 0

    def data(self, batches: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns random inputs, labels and domains, sorted by domain."""
        random, each = np.random.default_rng(0), batches * self.per_domain
        x = random.standard_normal((DOMAINS * each, *self.shape), np.float32)
        return x, random.integers(0, self.classes, len(x)), np.repeat(np.arange(DOMAINS), each)

    @property
    def batches(self) -> int:
        return min(self.steps, 20)


CASES = {
    "table": Case("mlp", (96,), 5, 24, 600, hidden=80),
    "head": Case("mlp", (768,), 7, 32, 300, hidden=256),
    "cnn": Case("cnn", (32, 32, 3), 10, 32, 25),
    "cnn1d": Case("cnn", (128, 6), 6, 32, 40),
    "transformer": Case("transformer", (32, 64), 5, 16, 30),
    "resnet18": Case("resnet", (224, 224, 3), 7, 16, 1),
}


def write_table(path: Path, rows: int) -> None:
    """Writes 100 numeric columns, five classes and eight domains."""
    import pandas as pd

    random = np.random.default_rng(0)
    x, sites = random.normal(size=(rows, 100)).round(4), random.integers(0, 8, rows)
    table = pd.DataFrame(x).add_prefix("x")
    table.assign(label=x[:, :5].argmax(axis=1), domain=[f"site{s}" for s in sites]).to_csv(
        path, index=False
    )


def write_images(folder: Path, count: int, side: int) -> None:
    """Writes smooth random JPEG files, in three domains and two classes."""
    from PIL import Image

    random = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"site{index % 3}" / f"class{index % 2}" / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).resize((side, side)).save(
            path
        )
