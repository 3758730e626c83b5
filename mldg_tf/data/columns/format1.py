"""What exports and Keras files of format 1 need, so that they keep their answers."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import names
from mldg_tf.data.columns.categories import Category
from mldg_tf.data.options import ReadOptions

_GAPS = ("NaN", "nan", "#N/A", "N/A", "n/a", "NULL", "null", "?")
_MOST_DEVIATIONS = 1e4


class Text(Category):
    """A category, date or flag of such an export, which compares cells as they are written."""

    def parse(self, cells: pd.Series, options: ReadOptions) -> pd.Categorical:
        texts = pd.Series(names.texts(cells))
        return pd.Categorical(texts.mask(texts.isin(_GAPS), ""))


@keras.saving.register_keras_serializable(package="mldg_tf")
class TableEncoder(keras.layers.Layer):
    """Standardises the `numeric` inputs, and makes the `categorical` ones one-hot."""

    def __init__(self, numeric: Any, categorical: Any, standardize: bool = True, **kwargs: Any):
        super().__init__(**kwargs)
        self._spec, self.supports_jit = lambda: (numeric, categorical, standardize), not categorical

    def call(self, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
        (numeric, categorical, standardize), parts = self._spec(), []
        if numeric:
            mean, scale, has_gaps = (
                np.array([entry[key] for entry in numeric.values()], np.float32)
                for key in ("mean", "scale", "has_gaps")
            )
            missing = tf.math.is_nan(x := tf.stack([columns[name] for name in numeric], axis=1))
            x = tf.where(missing, mean, x)
            if standardize:
                x = tf.clip_by_value((x - mean) * scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            parts += [x, tf.gather(missing, np.flatnonzero(has_gaps), axis=1)]
        for name, entry in categorical.items():
            known = tf.constant(entry["categories"], tf.string)
            text = tf.strings.strip(columns[name])
            if len({c.lower() for c in entry["categories"]}) == len(entry["categories"]):
                known, text = (tf.strings.lower(t, encoding="utf-8") for t in (known, text))
            parts.append(tf.equal(text[:, None], known))
        return tf.concat([tf.cast(part, tf.float32) for part in parts], axis=1)

    def get_config(self) -> dict[str, Any]:
        own = zip(("numeric", "categorical", "standardize"), self._spec(), strict=True)
        return {**super().get_config(), **dict(own)}
