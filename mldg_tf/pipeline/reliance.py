"""How much a trained model's answers depend on each column."""

import numpy as np

from mldg_tf import seeds
from mldg_tf.data.kinds.base import Gauge
from mldg_tf.pipeline.trained import Trained

_MOST_EXAMPLES, _MOST_VALUES = 16_000, 2**28  # That pass through the model, over all columns.
_ROWS = (16, 1000)
_VALUES_AT_ONCE = 2**22


def sample_size(gauge: Gauge, values: int) -> int:
    return int(np.clip(min(_MOST_EXAMPLES, _MOST_VALUES // values) // len(gauge.traits), *_ROWS))


def changes(trained: Trained, x: np.ndarray, gauge: Gauge) -> np.ndarray:
    """Returns how far each answer moves [columns, N] if a column comes from another example.

    1 is the mean distance between the answers for two examples.
    """
    other = seeds.generator("reliance").permutation(len(x))
    answers, columns = trained.answer_encoded(x), list(gauge.traits)
    places: dict[str, list[int]] = {name: [] for name in columns}
    for index, name in enumerate(gauge.owners):
        places[name].append(index)
    moved, step = [], max(1, _VALUES_AT_ONCE // max(x.size, answers.size))
    for start in range(0, len(columns), step):
        mixed = np.repeat(x[None], len(names := columns[start : start + step]), axis=0)
        for copy, name in zip(mixed, names, strict=True):
            copy[..., places[name]] = x[..., places[name]][other]
        found = trained.answer_encoded(np.concatenate(mixed)).reshape(len(names), *answers.shape)
        moved.append(np.abs(found - answers).sum(axis=-1))
    return np.concatenate(moved) / (np.abs(answers[other] - answers).sum(axis=-1).mean() or 1)
