"""The types of column."""

import pandas as pd

from mldg_tf.data.columns.base import Column
from mldg_tf.data.columns.categories import Category
from mldg_tf.data.columns.dates import Date
from mldg_tf.data.columns.numbers import Flag, Number
from mldg_tf.data.columns.prose import Prose
from mldg_tf.data.options import ReadOptions

# A column is of the first type that recognises it.
TYPES: tuple[type[Column], ...] = (Flag, Date, Number, Prose, Category)
BY_KEY = {kind.key: kind for kind in TYPES}


def recognised(cells: pd.Series, options: ReadOptions) -> Column:
    return next(column for kind in TYPES if (column := kind.recognised(cells, options)))
