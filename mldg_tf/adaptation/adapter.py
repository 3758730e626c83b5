"""What an adaptable export carries, and adapting it to the requests of a new site."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans

from mldg_tf import files
from mldg_tf.adaptation.corrections import Site
from mldg_tf.adaptation.plan import Adaptation, Plan
from mldg_tf.adaptation.sample import MOST_ROWS, Sample
from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.kinds.base import Request
from mldg_tf.errors import UserError, cause_of, check_range
from mldg_tf.pipeline.trained import Trained
from mldg_tf.serving.exported import InMemory

PLAN, MODELS = Path("assets.extra", "adaptation.json"), Path("assets.extra", "adaptation.keras")
_BASE, _ON_SITES = "as-it-is", "on-moved-inputs"
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Adapted:
    """An ordinary model from raw inputs to answers, its description, and what was done."""

    model: keras.Model
    description: dict[str, Any]
    report: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Adapter:
    """`models` maps raw inputs to encoded ones, and to the answers of one or two models."""

    plan: Plan
    models: keras.Model

    @classmethod
    def of(cls, trained: Trained) -> Self:
        inputs, encoded = trained.front
        parts = {_BASE: trained, _ON_SITES: trained.adaptation.on_sites}
        answers = [part.back(name)(encoded) for name, part in parts.items() if part]
        return cls(trained.adaptation.plan, keras.Model(inputs, [encoded, *answers]))

    def save(self, export: Path) -> None:
        files.write_json(export / PLAN, self.plan.as_json(), _FORMAT)
        self.models.save(export / MODELS)

    @classmethod
    def load(cls, export: Path) -> Self:
        stored = files.read_json(export / PLAN, _FORMAT)
        try:
            return cls(Plan.from_json(stored), keras.saving.load_model(export / MODELS))
        # A damaged file surfaces as an error of Keras, h5py, zipfile or Python.
        except Exception as error:
            raise UserError(f"Could not load {export / MODELS}: {cause_of(error)}") from error

    def _front(self, description: dict[str, Any]) -> InMemory:
        return InMemory(keras.Model(self.models.input, self.models.outputs[0]), description)

    def suggest(
        self,
        description: dict[str, Any],
        requests: Iterable[Request],
        truth: np.ndarray | None,
        count: int,
    ) -> pd.DataFrame:
        """Names unlabelled rows that cover the site: the middle one of each of `count` clusters."""
        check_range(1, MOST_ROWS // 2, suggest=count)
        front, sample = self._front(description), Sample(truth)
        for request in requests:
            sample.add(front.answer(request), request)
        x, truth = sample.whole()
        free, points = np.flatnonzero(np.isnan(truth)), Site(x, self.plan.spread).points
        if len(np.unique(points[free], axis=0)) < count:
            raise UserError(f"The input has fewer than {count} different rows without a label.")
        clusters = KMeans(count, random_state=0).fit(points[free])
        distances = pd.Series(clusters.transform(points[free]).min(axis=1), free)
        return sample.names.iloc[np.sort(distances.groupby(clusters.labels_).idxmin())]

    def adapt(
        self,
        description: dict[str, Any],
        requests: Iterable[Request],
        truth: np.ndarray | None,
        allow_shift: bool,
    ) -> Adapted:
        """`truth` has each row's class index or value, or NaN. `description` is the export's."""
        layers = {layer.name: layer for layer in self.models.layers}
        base, on_sites, encoded = layers[_BASE], layers.get(_ON_SITES), self.models.outputs[0]
        front = self._front(description)
        watch, sample = front.watch(), Sample(truth)
        for request in requests:
            sample.add(front.answer(request), request)
            if watch:
                watch.add(request)
        x, truth = sample.whole()
        found = watch.conclude(allow_shift) if watch else {"shift": {}, "notes": []}
        labelled = np.flatnonzero(~np.isnan(truth))
        result = Adaptation(self.plan, x, _in_numpy(base), on_sites and _in_numpy(on_sites))
        result = result.with_labels(labelled, truth[labelled])
        answers = (result.layer(base, on_sites) if result.done else base)(encoded)
        report = {
            "rows": sample.rows,
            "labels": len(labelled),
            "done": result.done,
            "expected_gain": self.plan.gains.get(result.count, 0.0) if result.done else 0.0,
            "shift": found["shift"],
            "notes": [*sample.notes, *result.notes, *found["notes"]],
        }
        about = {**description, "adapted": result.done}
        if watch:
            about["profile"] = watch.widened(description["profile"])
        return Adapted(keras.Model(self.models.input, answers, name="model"), about, report)


def _in_numpy(model: keras.Model) -> Any:
    def answer(x: np.ndarray) -> np.ndarray:
        return np.concatenate([model(part) for part in chunked(x, x.shape[1:])])

    return answer
