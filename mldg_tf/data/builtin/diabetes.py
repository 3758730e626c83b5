"""`diabetes`: a regression over five age groups. It ships with scikit-learn.

The data is from Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression", 2004: nine
measurements of 442 patients, and how far their disease had gone a year later.
"""

import pandas as pd
from sklearn.datasets import load_diabetes

from mldg_tf.data.columns import Number
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.kinds import Table
from mldg_tf.data.options import ReadOptions

_AGE_GROUPS = {"age19-36": 36, "age37-46": 46, "age47-53": 53, "age54-60": 60, "age61-79": 79}


def read(options: ReadOptions) -> Dataset:
    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    groups = pd.cut(table.pop("age"), [0, *_AGE_GROUPS.values()], labels=list(_AGE_GROUPS))
    options = options.with_task("regression")
    inputs = Table(table, dict.fromkeys(table, Number()), table[[]], options)
    return assemble("diabetes", inputs, progression, groups.astype(str), options)
