"""A constant, and linear models."""

import dataclasses
import warnings
from typing import Any, ClassVar

import numpy as np
import threadpoolctl
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from mldg_tf.errors import UserError
from mldg_tf.learners.base import Settings
from mldg_tf.learners.stock.base import Problem, Step, Stock
from mldg_tf.networks.fitted import Affine
from mldg_tf.pipeline.task import ABSENT

_SHRINKAGE = 0.2
_SMALL = 2**23  # With fewer values, NumPy's and SciPy's threads mostly get in each other's way.
_THREAD_POOLS = threadpoolctl.ThreadpoolController()


def affine(kernel: np.ndarray, bias: np.ndarray) -> Step:
    return Affine, {"kernel": np.array(kernel, np.float64), "bias": np.array(bias, np.float64)}


@dataclasses.dataclass(frozen=True)
class Constant(Stock):
    """The classes' shares or the mean label, whatever the input."""

    def steps(self, problem: Problem, settings: Settings, seed: int) -> list[Step]:
        outputs, weights = problem.task.outputs, problem.weights / problem.weights.sum()
        if problem.task.classes is None:
            bias = np.array([weights @ problem.y])
        else:
            bias = np.log(np.bincount(problem.y, weights, outputs) + np.exp(ABSENT))
        return [affine(np.zeros((problem.x.shape[1], outputs)), bias)]


@dataclasses.dataclass(frozen=True)
class Linear(Stock):
    """Logistic or ridge regression. `penalty` is scikit-learn's alpha."""

    usual: ClassVar = {"penalty": 10.0}
    most_rows: ClassVar = 200_000

    def steps(self, problem: Problem, settings: Settings, seed: int) -> list[Step]:
        penalty, data = max(settings["penalty"], 1e-6), (problem.x, problem.y, problem.weights)
        with _THREAD_POOLS.limit(limits=1 if problem.x.size <= _SMALL else None):
            if problem.task.classes is None:
                model = Ridge(penalty).fit(np.float64(problem.x), *data[1:])
                return [affine(model.coef_[:, None], np.ravel(model.intercept_))]
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = LogisticRegression(alpha=penalty, tol=1e-3).fit(*data)
        return [_classifier(model, problem)]


@dataclasses.dataclass(frozen=True)
class Discriminant(Stock):
    """Linear discriminant analysis with a shrunk covariance. Weights set only its priors."""

    most_rows: ClassVar = 50_000

    def steps(self, problem: Problem, settings: Settings, seed: int) -> list[Step]:
        shares = np.bincount(problem.y, problem.weights)[np.unique(problem.y)]
        if len(shares) >= len(problem.y):
            raise UserError("Discriminant analysis needs more examples than classes.")
        model = LinearDiscriminantAnalysis("lsqr", _SHRINKAGE, shares / shares.sum())
        with warnings.catch_warnings(action="ignore"):  # Of a class with one example.
            return [_classifier(model.fit(np.float64(problem.x), problem.y), problem)]


def _classifier(model: Any, problem: Problem) -> Step:
    kernel, bias = model.coef_.T, model.intercept_
    if len(bias) == 1:  # Two classes have one column, the second's.
        kernel, bias = np.c_[0 * kernel, kernel], np.r_[0, bias]
    return affine(problem.spread(kernel), problem.spread(bias, ABSENT))
