"""`Classifier` and `Regressor`: what `bin/train` does, in memory and as scikit-learn estimators."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn import base
from sklearn.utils import multiclass, validation
from sklearn.utils.class_weight import compute_sample_weight

from mldg_tf import data, files, learners, seeds
from mldg_tf.adaptation.adapter import Adapter
from mldg_tf.data import names, scaling
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.kinds import Array
from mldg_tf.data.kinds.base import Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError
from mldg_tf.networks import saving
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import report
from mldg_tf.serving import export
from mldg_tf.serving.exported import InMemory
from mldg_tf.study import searching
from mldg_tf.study.records import Job
from mldg_tf.study.runs import Runner
from mldg_tf.workflows.adapt import label_indices, truth_of

_READING = (
    "input_columns",
    "drop_columns",
    "categorical_columns",
    "text_columns",
    "text_encoder",
    "decimal",
    "date_order",
    "letter_case",
    "unknown_labels",
    "score_repeats",
)
_RECIPE = (
    "metric",
    "network",
    "backbone",
    "steps",
    "batch_size",
    "class_weight",
    "threshold",
    "adaptable",
)
_MOST_PARTS, _LEAST_IN_A_PART = 5, 10


class _Estimator(base.BaseEstimator):
    __metadata_request__fit: ClassVar = {"domains": True, "groups": False}

    def __init__(
        self,
        method: Any = None,
        *,
        variant: str | None = None,
        metric: str | None = None,
        trials: int | None = None,
        seed: int = 0,
        settings: Mapping[str, float] | None = None,
        network: Any = None,
        backbone: str | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        threshold: float | None = None,
        input_columns: Sequence[str] | None = None,
        drop_columns: Sequence[str] | None = None,
        categorical_columns: Sequence[str] | None = None,
        text_columns: Sequence[str] | None = None,
        text_encoder: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        letter_case: str | None = None,
        unknown_labels: Sequence[str] | None = None,
        score_repeats: bool = False,
        allow_shift: bool = False,
        adaptable: bool = False,
    ):
        for name, value in locals().items():
            if name != "self":
                setattr(self, name, value)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, domains: Any = None, groups: Any = None
    ) -> Self:
        """Trains on a data frame or an array.

        Args:
            domains: The site of each row. Without it, random parts of the rows stand in for sites.
            groups: The patient or device of each row, which is never both trained on and scored.
        """
        seeds.check(self.seed)
        dataset, given = self._dataset(X, y, sample_weight, domains, groups), self._given(_RECIPE)
        if isinstance(self.class_weight, Mapping):  # It is in the rows' weights.
            del given["class_weight"]
        for note in dataset.notes:
            warnings.warn(note, stacklevel=2)
        self.method_, learner = learners.asked_for(self.method, self.variant, self.settings, given)
        runner = Runner(dataset, Recipe(**given))
        runner.check([learner], [()])
        job = Job(learner, runner.default_settings(learner), self.seed, ())
        trials = searching.trials_for(runner, learner, self.trials)
        job, _ = searching.searched(runner, job, trials)
        trained, record = runner.train(job)
        self.settings_ = dict(job.settings)
        self.model_ = trained.model
        self.adapter_ = Adapter.of(trained) if trained.adaptation else None
        self.adaptation_: dict[str, Any] | None = None
        self.description_ = export.about(trained, dataset, list(dataset.rows), runner.metric)
        self.leaderboard_ = pd.DataFrame(
            list(record.leaderboard), columns=["candidate", "score", "weight"]
        )
        return self

    def export(self, path: files.StrPath) -> None:
        """Writes the SavedModel that `bin/train` would."""
        validation.check_is_fitted(self)
        saving.check_replaceable(folder := Path(path).expanduser())
        export.export(
            self.model_, self.description_, folder, self.adapter_.save if self.adapter_ else None
        )

    def adapt(self, X: Any, y: Any = None) -> Self:
        """Returns a new estimator for the site of these rows. Its `adaptation_` says what was done.

        Args:
            y: A label for each row, with None or NaN where it is unknown.
        """
        validation.check_is_fitted(self)
        if self.adaptation_:
            raise UserError(
                "This estimator is adapted. Adapt the original, with all the site's rows."
            )
        if not self.adapter_:
            raise UserError("This estimator has no plan for adapting. Fit it with adaptable=True.")
        truth = (
            None
            if y is None
            else self._truth(pd.Series(validation.column_or_1d(np.asarray(y, object))))
        )
        adapted = self.adapter_.adapt(self.description_, self._requests(X), truth, self.allow_shift)
        other = copy.copy(self)
        other.model_, other.description_ = adapted.model, adapted.description
        other.adapter_, other.adaptation_ = None, adapted.report
        return other

    def _truth(self, y: pd.Series) -> np.ndarray:
        return truth_of(
            y, self.description_, ReadOptions(**self._given(("decimal", "unknown_labels"))), []
        )

    def _given(self, parameters: Sequence[str]) -> dict[str, Any]:
        return {name: value for name in parameters if (value := getattr(self, name)) is not None}

    def _dataset(self, x: Any, y: Any, weights: Any, domains: Any, groups: Any) -> Dataset:
        x = self._inputs(x, reset=True)
        task = "classification" if base.is_classifier(self) else "regression"
        if y is None:
            raise UserError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = validation.check_array(
            validation.column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y"
        )
        validation.check_consistent_length(x, y, weights, domains, groups)
        if weights is not None and (weights := np.asarray(weights)).ndim != 1:
            raise UserError(
                f"`sample_weight` needs one number for each row. Received: {weights.shape}"
            )
        if weights is not None and not weights.any():
            raise UserError("`sample_weight` must hold a weight that is not zero.")
        if isinstance(self.class_weight, Mapping):
            weights = compute_sample_weight(self.class_weight, y) * (
                1 if weights is None else weights
            )
        y, options = self._labels(y), {"task": task, **self._given(_READING)}
        if base.is_classifier(self):  # Its labels are now numbers of its own.
            options.pop("unknown_labels", None)
        domains = (
            _random_parts(len(y), groups, self.seed) if domains is None else np.asarray(domains)
        )
        if isinstance(x, pd.DataFrame):
            return data.from_arrays(x, y, domains, groups, weights, **options)
        # Its scales are fitted before any rounding, as a frame's are, so both give one model.
        scaling.check_float32(x, "Some values of `X`")
        return assemble(
            "arrays",
            Array(x),
            y,
            domains.ravel(),
            ReadOptions(**options),
            groups,
            weights=weights,
        )

    def _labels(self, y: np.ndarray) -> np.ndarray:
        return y.astype(np.float64)

    def _inputs(self, x: Any, reset: bool) -> Any:
        if not isinstance(x, pd.DataFrame) or (
            not reset and self.description_["inputs"] != "table"
        ):
            checks: Any = {
                "dtype": (np.float64, np.float32),
                "allow_nd": True,
                "ensure_all_finite": "allow-nan",
            }
            if reset or self.description_["inputs"] != "table":
                return validation.validate_data(
                    self, x, reset=reset, ensure_min_samples=1 + reset, **checks
                )
            # As a model of a frame is given an array, its columns are taken to be in order.
            x = validation.validate_data(self, x, reset=False, dtype=None, ensure_all_finite=False)
            return pd.DataFrame(x, columns=getattr(self, "feature_names_in_", None)).infer_objects()
        return validation.validate_data(self, x, skip_check_array=True) if reset else x

    def _requests(self, x: Any) -> Iterator[Request]:
        x, model = self._inputs(x, reset=False), InMemory(self.model_, self.description_)
        if not isinstance(x, pd.DataFrame):
            return model.requests(Array(x.astype(np.float32)))
        options = ReadOptions(decimal=self.decimal, date_order=self.date_order)
        return model.kind.requests_at(x, model.contract, options)

    def _answers(self, x: Any) -> np.ndarray:
        validation.check_is_fitted(self)
        model = InMemory(self.model_, self.description_)
        watch, parts = model.watch(), []
        for request in self._requests(x):
            parts.append(model.answer(request))
            if watch:
                watch.add(request)
        if not parts:
            raise UserError("The input has no rows.")
        if watch:
            watch.conclude(self.allow_shift)
        return np.concatenate(parts).astype(np.float64)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**kwargs)
        if len(board := getattr(self, "leaderboard_", ())):
            entries = pd.DataFrame(board).astype(object).replace({np.nan: None}).to_dict("records")
            result = {"metric": self.description_["metric"], "exported": {"leaderboard": entries}}
            bundle["text/html"] = bundle.get("text/html", "") + report.leaderboard_table(result)
        return bundle

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


class Classifier(base.ClassifierMixin, _Estimator):
    """Predicts a class at a new site. The arguments are the flags of `bin/train`.

    Attributes:
        classes_: The labels, in the order of the probabilities.
        leaderboard_: Each candidate's score on held-out sources, and its weight.
        settings_: The method's settings, as its search chose them.
        adaptation_: What `adapt` did, in the estimator that it returns.
        model_: The Keras model from raw inputs to probabilities.
    """

    def _labels(self, y: np.ndarray) -> np.ndarray:
        multiclass.check_classification_targets(y)
        known, codes = ~self._is_unknown(y), np.full(len(y), np.nan)
        self.classes_, codes[known] = np.unique(y[known], return_inverse=True)
        if len(set(self._names)) < len(self._names) or "" in self._names:
            raise UserError(f"Some labels are blank, or differ only in spacing: {self._names[:20]}")
        return codes

    def _is_unknown(self, y: Any) -> np.ndarray:
        asked = ReadOptions(**self._given(["unknown_labels"])).unknown_labels
        return np.isin(names.texts(y), [*{*map(names.as_text, asked)} - {"none"}])

    @property
    def _names(self) -> list[str]:
        return [names.as_text(label) for label in self.classes_]

    def _dataset(self, *arguments: Any) -> Dataset:
        """Reads the classes as numbers, so that none is merged or taken for a gap."""
        dataset = super()._dataset(*arguments)
        return dataclasses.replace(
            dataset, labels=np.array(self._names, object)[dataset.labels.astype(int)]
        )

    def _truth(self, y: pd.Series) -> np.ndarray:
        """Labels are the values that `fit` had, so none is read as a marker."""
        written = np.where(self._is_unknown(y), "", names.texts(y))
        return label_indices(written, self.description_["classes"])

    def predict_proba(self, X: Any) -> np.ndarray:
        answers = self._answers(X)
        found = pd.DataFrame(
            answers / answers.sum(axis=1, keepdims=True), columns=self.description_["classes"]
        )
        return found.reindex(columns=self._names, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        answers, about = self._answers(X), self.description_
        chosen = InMemory(self.model_, about).task.decide(answers)
        return self.classes_[pd.Index(self._names).get_indexer(about["classes"])[chosen]]


class Regressor(base.RegressorMixin, _Estimator):
    """Predicts a quantity at a new site. See `Classifier`."""

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X)[:, 0]


def _random_parts(count: int, groups: Any, seed: int) -> np.ndarray:
    codes = np.arange(count) if groups is None else pd.factorize(np.asarray(groups).ravel())[0]
    parts = np.clip(count // _LEAST_IN_A_PART, 1, _MOST_PARTS)
    return seeds.generator(seed, "parts").permutation(codes.max() + 1)[codes] % parts
