"""What a type of column has to say."""

from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd
import tensorflow as tf

Spec = dict[str, Any]  # What was learned of one column from the sources, as JSON can hold it.


class Column(Protocol):
    """Turns raw cells into numbers, for training, `predict` and the export alike."""

    key: ClassVar[str]  # Its section in a stored encoder.
    dtype: ClassVar[str]  # Of its input in an export.

    @staticmethod
    def recognises(cells: pd.Series) -> bool: ...

    @staticmethod
    def parse(cells: pd.Series, decimal: str) -> np.ndarray: ...

    @staticmethod
    def fit(values: pd.Series, standardize: bool) -> Spec: ...

    @staticmethod
    def width(spec: Spec) -> int: ...

    @staticmethod
    def encode(columns: list[tf.Tensor], specs: list[Spec], standardize: bool) -> list[tf.Tensor]:
        """Maps all columns of this type, each [N], to blocks [N, width]."""
