"""What a kind of input has to say."""

import abc
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data.options import ReadOptions
from mldg_tf.networks.pixels import Framing


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A layer fitted on the sources, from stored inputs to those of a learner, of `shape`.

    `apply` maps a `Kind` and some of its rows through the layer. `inputs` makes the raw inputs of
    a model, given their shape. `description` is what else a reader of the export needs.
    `views` names sets of features that each describe an example whole.
    """

    layer: keras.Layer
    shape: tuple[int, ...]
    apply: Callable[[Any, np.ndarray], np.ndarray]
    inputs: Callable[[tuple[int, ...]], Any] = lambda shape: keras.Input(shape, name="inputs")
    description: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    views: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Contract:
    """What an export says of its inputs: its description, and its default signature's specs."""

    description: Mapping[str, Any]
    specs: Mapping[str, tf.TensorSpec] = dataclasses.field(default_factory=dict)

    @property
    def chunk_shape(self) -> tuple[int]:
        """The most values that one example has on its way through the model."""
        about = self.description
        sizes = (
            math.prod(about["input_shape"]),
            about.get("features", 0),
            len(about["classes"] or ()),
        )
        return (max(sizes),)


@dataclasses.dataclass(frozen=True)
class Gauge:
    """Measures a request's arguments as [N, columns], in the manner of `Column.measure`.

    `traits` has each column's, by its name. `owners` has the column of each encoded feature.
    """

    traits: Mapping[str, str]
    owners: Sequence[str]
    measure: Callable[[Mapping[str, Any]], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Request:
    """One call of an export, with columns that name its rows, and why any could not be read."""

    arguments: Mapping[str, Any]
    signature: str = "serving_default"
    names: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    errors: Sequence[str] = ()
    domains: np.ndarray | None = None


class Kind(abc.ABC):
    """The inputs of some examples. `values` is what a user sees as `Dataset.inputs`."""

    name: ClassVar[str]  # As an export's description has it.
    on_disk: ClassVar[bool] = False  # Whether it only points to files.
    has_pixels: ClassVar[bool] = False
    default_backbone: Any
    values: Any

    def __len__(self) -> int:
        return len(self.values)

    @abc.abstractmethod
    def take(self, rows: np.ndarray) -> Self: ...

    @abc.abstractmethod
    def places(self, rows: np.ndarray) -> list[str]:
        """Says where a user will find these examples."""

    @abc.abstractmethod
    def hashes(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns `Dataset.digests`, with 0 for what cannot be read, and `Dataset.looks`."""

    def flat(self, rows: np.ndarray) -> pd.DataFrame | None:
        """Returns these examples as a table, unless they are too rich ever to match by chance."""
        return None

    def shape(self, image_size: int | None) -> tuple[int, ...]:
        return self.values.shape[1:]

    def encoded_shape(self, image_size: int | None) -> tuple[int, ...]:
        """Returns the shape that a network would get if all examples were sources."""
        return self.shape(image_size)

    def stored(self, digests: np.ndarray, framing: Framing) -> Kind:
        """Returns the inputs after all work that no fold, seed or learner changes."""
        return self

    def encoder(self, rows: np.ndarray, standardize: bool) -> Encoder:
        """Fits scaling and vocabularies on these rows alone. Only stored inputs need to."""
        raise NotImplementedError

    @staticmethod
    @abc.abstractmethod
    def signatures(answer: Any, specs: Any, export: Contract) -> dict[str, tuple[Any, Any]]:
        """Returns each signature's function and spec, given those of the model's `answer`."""

    @abc.abstractmethod
    def requests(self, export: Contract) -> Iterator[Request]:
        """Yields these examples as calls of an export."""

    @staticmethod
    @abc.abstractmethod
    def requests_at(source: Any, export: Contract, options: ReadOptions) -> Iterator[Request]:
        """Yields what a user's unlabelled files hold as calls of an export."""

    @staticmethod
    def gauge(export: Contract) -> Gauge | None:
        """Returns what compares new input with the sources, if there is such a thing."""
        return None

    @staticmethod
    def read_options(export: Contract) -> dict[str, Any]:
        """Returns what makes `data.load` read a file as the export needs it."""
        return {}
