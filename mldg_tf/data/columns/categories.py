"""Columns of names."""

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import gaps, names
from mldg_tf.data.columns.base import Column, Spec

MOST_CATEGORIES = 100  # Of one column. Rarer ones are treated as unseen.


class Category(Column):
    """A category is one-hot. An unseen one is all zeros, and "" is a gap."""

    key, dtype = "categorical", "string"

    @staticmethod
    def recognises(cells: pd.Series) -> bool:
        return True

    @staticmethod
    def parse(cells: pd.Series, decimal: str) -> np.ndarray:
        texts = names.texts(cells)
        return np.where(pd.Series(texts).isin(gaps.ALWAYS), "", texts)

    @staticmethod
    def fit(values: pd.Series, standardize: bool) -> Spec:
        counts = values.astype(str).value_counts(sort=False)
        common = counts.sort_values(ascending=False, kind="stable")[:MOST_CATEGORIES]
        return {"categories": common.index.tolist()}

    @staticmethod
    def width(spec: Spec) -> int:
        return len(spec["categories"])

    @staticmethod
    def encode(columns: list[tf.Tensor], specs: list[Spec], standardize: bool) -> list[tf.Tensor]:
        parts = []
        for text, spec in zip(columns, specs, strict=True):
            known, text = tf.constant(spec["categories"], tf.string), tf.strings.strip(text)
            if len({c.lower() for c in spec["categories"]}) == len(spec["categories"]):
                known, text = (tf.strings.lower(t, encoding="utf-8") for t in (known, text))
            parts.append(tf.equal(text[:, None], known))
        return parts
