"""What an adaptable export carries, and adapting it to the requests of a new site."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from mldg_tf import files, seeds
from mldg_tf.adaptation.plan import Adaptation, Plan
from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.kinds.base import Request
from mldg_tf.errors import UserError, listing
from mldg_tf.pipeline.trained import Trained
from mldg_tf.serving.exported import InMemory

PLAN, MODELS = Path("assets.extra", "adaptation.json"), Path("assets.extra", "adaptation.keras")
MOST_ROWS = 2_000  # With labels, and again without. More are sampled.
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
            cause = str(error).strip().splitlines()[0][:200]
            raise UserError(f"Could not load {export / MODELS}: {cause}") from error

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
        front = InMemory(keras.Model(self.models.input, encoded), description)
        watch, sample = front.watch(), _Sample(truth)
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


class _Sample:
    """Keeps a bounded, seeded sample of a site's encoded rows, in their order."""

    def __init__(self, truth: np.ndarray | None):
        self._truth, self._seen, self._domains = truth, 0, set[str]()
        self._x: np.ndarray | None = None
        self._places, self.rows = np.zeros(0, int), 0
        self._errors: list[str] = []

    def add(self, x: np.ndarray, request: Request) -> None:
        self._domains |= {*(() if request.domains is None else pd.unique(request.domains))} - {""}
        if len({name.casefold() for name in self._domains}) > 1:
            raise UserError(
                f"Adapt to one site at a time. The input has: {listing(sorted(self._domains))}"
            )
        readable = np.array([not error for error in request.errors or [""] * len(x)], bool)
        self._errors += filter(None, request.errors)
        places = np.r_[self._places, self._seen + np.flatnonzero(readable)]
        self._seen, self.rows = self._seen + len(x), self.rows + int(readable.sum())
        x = x[readable] if self._x is None else np.concatenate([self._x, x[readable]])
        turns = pd.Series(seeds.mix("sample", places)).groupby(np.isnan(self._truth_at(places)))
        kept = turns.rank().to_numpy() <= MOST_ROWS
        self._x, self._places = x[kept], places[kept]

    def _truth_at(self, places: np.ndarray) -> np.ndarray:
        if self._truth is None:
            return np.full(len(places), np.nan)
        if self._seen > len(self._truth):
            raise self._mismatch("more")
        return self._truth[places]

    def _mismatch(self, more: str) -> UserError:
        count = 0 if self._truth is None else len(self._truth)
        return UserError(
            f"The input has {more} rows than the {count:,} labels. Give one for each row, "
            "with None where it is unknown."
        )

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        if self._x is None or not self.rows:
            raise UserError(
                f"The input has no rows that the model can read. {''.join(self._errors[:1])}"
            )
        if self._truth is not None and self._seen < len(self._truth):
            raise self._mismatch("fewer")
        return self._x, self._truth_at(self._places)

    @property
    def notes(self) -> list[str]:
        sampled = [f"A sample of {len(self._places):,} rows was used."]
        return self._errors[:10] + sampled * (len(self._places) < self.rows)
