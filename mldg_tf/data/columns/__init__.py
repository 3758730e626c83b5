"""The types of column."""

import pandas as pd

from mldg_tf.data.columns.base import Column
from mldg_tf.data.columns.categories import Category
from mldg_tf.data.columns.numbers import Number

# A column is of the first type that recognises it.
TYPES: tuple[type[Column], ...] = (Number, Category)


def type_of(cells: pd.Series) -> type[Column]:
    return next(kind for kind in TYPES if kind.recognises(cells))
