"""An export, loaded and applied to images, tables or arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import files
from mldg_tf.data import kinds, locating
from mldg_tf.data.checks import shift
from mldg_tf.data.kinds.base import Contract, Request
from mldg_tf.errors import UserError, cause_of
from mldg_tf.pipeline.task import Task
from mldg_tf.serving import inspection


class Description:
    """What an export says of itself. `path` may also be the run folder that holds it."""

    def __init__(self, path: files.StrPath):
        self.path, self.description = locating.export_at(path)

    @property
    def classes(self) -> list[str] | None:
        return self.description["classes"]

    @property
    def task(self) -> Task:
        return Task(self.classes, threshold=self.description.get("threshold"))

    @property
    def kind(self) -> type[kinds.Kind]:
        if (name := self.description["inputs"]) not in kinds.BY_NAME:
            raise UserError(
                f"{self.path} is a policy, which takes {name}. The evaluate command plays it."
            )
        return kinds.BY_NAME[name]


class Exported(Description):
    """A SavedModel written by this library."""

    def __init__(self, path: files.StrPath):
        super().__init__(path)
        if any(column.get("encoder") for column in self.description.get("types", {}).values()):
            import tensorflow_text  # noqa: F401  It has the tokenizer's operations.
        try:
            inspection.check_only_computes(self.path)
            self._module = tf.saved_model.load(str(self.path))
        except UserError:
            raise
        # A damaged file surfaces as an error of protobuf, TensorFlow or Python.
        except Exception as error:
            raise UserError(f"{self.path} is damaged: {cause_of(error)}") from error
        self.signatures = self._module.signatures

    @property
    def contract(self) -> Contract:
        specs = self.signatures["serving_default"].structured_input_signature[1]
        return Contract(self.description, specs)

    def watch(self) -> shift.Watch | None:
        """Returns what checks new input against the sources, if the export describes them."""
        gauge, profile = self.kind.gauge(self.contract), self.description.get("profile")
        return shift.Watch(gauge, profile) if gauge and profile else None

    def requests(self, inputs: kinds.Kind) -> Iterator[Request]:
        if not isinstance(inputs, self.kind):
            raise UserError(f"The model takes {self.kind.name}. Received: {inputs.name}")
        return inputs.requests(self.contract)

    def answer(self, request: Request) -> np.ndarray:
        """Returns probabilities [N, classes], or values [N, 1]."""
        arguments = {name: tf.constant(value) for name, value in request.arguments.items()}
        answers = self.signatures[request.signature](**arguments)
        if self.classes is None:
            return answers["prediction"].numpy()[:, None]
        return answers["probabilities"].numpy()


class InMemory(Exported):
    """A model and its description, which answer as their export would."""

    def __init__(self, model: keras.Model, description: dict[str, Any]):
        self.model, self.description, self.path = model, description, Path("the model")

    @property
    def contract(self) -> Contract:
        return Contract(self.description)

    def answer(self, request: Request) -> np.ndarray:
        inputs = {name: tf.constant(value) for name, value in request.arguments.items()}
        named = isinstance(self.model.input, dict)
        return np.asarray(self.model(inputs if named else next(iter(inputs.values()))))
