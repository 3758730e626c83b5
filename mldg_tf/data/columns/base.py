"""What a type of column has to say."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data.options import ReadOptions


@dataclasses.dataclass(frozen=True)
class Column(abc.ABC):
    """Turns cells into numbers. Its fields say how they are spelled, and what `fit` learned.

    What a text means is written once, in TensorFlow's string operations, which `parse` runs on a
    file's cells and an export runs on its inputs. No field may hold a cell.
    """

    key: ClassVar[str]  # Its name in stored files.
    # For the check of new input: "number", "time" (new values are normal), "category" or "prose".
    trait: ClassVar[str] = "number"
    dtype: str = "string"  # Of its input in an export.

    @classmethod
    @abc.abstractmethod
    def recognised(cls, cells: pd.Series, options: ReadOptions) -> Self | None:
        """Returns a column of this type, if the cells are of it."""

    @abc.abstractmethod
    def parse(self, cells: pd.Series, options: ReadOptions) -> Any:
        """Returns the values that `Dataset.inputs` holds, or names a cell that has none."""

    def settled(self, cells: pd.Series, options: ReadOptions) -> Self:
        """Returns the column with whatever these cells show of how their file spells it."""
        return self

    @abc.abstractmethod
    def fit(self, values: pd.Series, standardize: bool) -> Self:
        """Learns from the sources' values. Without `standardize`, numbers keep their units."""

    @abc.abstractmethod
    def argument(self, values: Any) -> np.ndarray:
        """Spells values as the column's input in an export."""

    @classmethod
    @abc.abstractmethod
    def measure(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        """Maps all inputs of this type, each [N], to [N, columns].

        That is NaN for a gap, and else a number's deviations or a category's index, -1 if unseen.
        """

    @classmethod
    @abc.abstractmethod
    def encode(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Maps the same to blocks [N, features]."""

    @classmethod
    @abc.abstractmethod
    def owners(cls, columns: Sequence[Self]) -> list[int]:
        """Returns, for each of those features, the index of its column."""
