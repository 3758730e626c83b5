"""Forests and boosted trees."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mldg_tf import turns
from mldg_tf.learners.base import Settings
from mldg_tf.learners.stock.base import Problem, Step, Stock
from mldg_tf.learners.stock.linear import affine
from mldg_tf.networks.fitted import Exponential, Logarithm, Trees

_MOST_LEAF_VALUES = 2**24  # In a forest, which has one for each class.
_MOST_BOOSTED_TREES = 800
_SMALL = 300_000  # With fewer values, threads mostly wait for each other.


class Tree(NamedTuple):
    """Arrays over nodes, of which the first is the root. A leaf's children are -1."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    values: np.ndarray


def packed(groups: Sequence[Sequence[Tree]]) -> Step:
    """Joins trees into the arrays of `Trees`, which have each node's children side by side."""
    trees = [tree for group in groups for tree in group]
    starts = np.cumsum([0, *(len(tree.left) for tree in trees[:-1])])
    left, right, feature, threshold, values = map(np.concatenate, zip(*trees, strict=True))
    shift = np.repeat(starts, [len(tree.left) for tree in trees])
    levels = [starts]
    while len(inner := levels[-1][left[levels[-1]] >= 0]):
        levels.append((np.c_[left[inner], right[inner]] + shift[inner, None]).ravel())
    order = np.concatenate(levels)
    place, is_leaf = np.argsort(order), left[order] < 0
    # An input is float32, so the nearest float32 below a threshold splits alike.
    limit = threshold[order].astype(np.float32)
    limit = np.where(limit > threshold[order], np.nextafter(limit, np.float32("-inf")), limit)
    return Trees, {
        "roots": np.arange(len(trees), dtype=np.int32).reshape(len(groups), -1),
        "feature": np.where(is_leaf, 0, feature[order]).astype(np.int32),
        "threshold": np.where(is_leaf, np.float32("inf"), limit),
        "first": place[np.where(is_leaf, order, (left + shift)[order])].astype(np.int32),
        "values": (values[order] * is_leaf[:, None]).astype(np.float32),
        "levels": np.zeros(max(len(levels) - 1, 1), np.int32),
    }


@dataclasses.dataclass(frozen=True)
class Forest(Stock):
    """Extremely randomised trees, each of whose leaves has at least `leaf` examples."""

    usual: ClassVar = {"leaf": 2.0}
    most_rows: ClassVar = 50_000
    trees: int = 100

    def model(self, problem: Problem, settings: Settings, seed: int) -> Any:
        from sklearn import ensemble

        classes, rows = problem.task.classes, len(problem.y)
        # A leaf of one example would store that example's label.
        leaf = max(
            round(settings["leaf"]),
            2,
            rows * self.trees * problem.task.outputs // _MOST_LEAF_VALUES,
        )
        kind = ensemble.ExtraTreesClassifier if classes else ensemble.ExtraTreesRegressor
        shape = {
            "min_samples_leaf": leaf,
            "max_depth": 20,
            "max_features": "sqrt" if classes else 1 / 3,
        }
        model = kind(self.trees, n_jobs=_threads(problem), random_state=seed, **shape)
        with turns.given_up():
            return model.fit(problem.x, problem.y, problem.weights)

    def steps(self, problem: Problem, settings: Settings, seed: int) -> list[Step]:
        trees = [
            Tree(
                t.children_left,
                t.children_right,
                t.feature,
                t.threshold,
                problem.spread(t.value[:, 0]) / self.trees,
            )
            for t in (member.tree_ for member in self.model(problem, settings, seed).estimators_)
        ]
        floor = {"floor": np.array(0.02 / problem.task.outputs, np.float32)}
        return [packed([trees]), *[(Logarithm, floor)] * bool(problem.task.classes)]


@dataclasses.dataclass(frozen=True)
class Boosting(Stock):
    """LightGBM's trees, of up to `leaves` leaves, each added at the `rate`.

    If it is for `amounts`, labels that are never negative get a Tweedie loss, under which
    effects multiply. `extra` makes the splits random.
    """

    usual: ClassVar = {"rate": 0.05, "leaves": 31.0}
    most_rows: ClassVar = 1_000_000
    rounds: int = 200
    features: float = 0.6
    least_in_leaf: int = 20
    shrinkage: float = 0.0
    bagging: bool = True
    extra: bool = False
    amounts: bool = False

    def model(self, problem: Problem, settings: Settings, seed: int) -> Any:
        import lightgbm

        classes, y = problem.task.outputs, problem.y
        objective = "multiclass" if classes > 2 else "binary" if classes == 2 else "regression"
        if self._offset(problem) is not None:
            objective, y = "tweedie", np.maximum(y + self._offset(problem), 0)
        rounds = (
            self.rounds
            if classes <= 2
            else max(min(self.rounds // 2, _MOST_BOOSTED_TREES // classes), 10)
        )
        options = {
            "objective": objective,
            "num_class": classes if classes > 2 else 1,
            "tweedie_variance_power": 1.2,
            "learning_rate": max(min(settings["rate"] * self.rounds / rounds, 0.3), 1e-6),
            "num_leaves": int(np.clip(settings["leaves"], 2, 1024)),
            "max_depth": 10,
            "min_data_in_leaf": int(np.clip(len(y) // 10, 2, self.least_in_leaf)),
            "lambda_l2": self.shrinkage,
            "feature_fraction": self.features,
            "extra_trees": self.extra,
            "bagging_fraction": 0.8,
            "bagging_freq": int(self.bagging and len(y) > 20),
            "max_bin": 63 if problem.x.shape[1] > 100 else 255,
            "use_missing": False,
            "num_threads": _threads(problem),
            "deterministic": True,
            "force_col_wise": True,
            "seed": seed,
            "verbose": -1,
        }
        data = lightgbm.Dataset(problem.x, y, weight=problem.weights)
        with turns.given_up():
            return lightgbm.train(options, data, rounds)

    def steps(self, problem: Problem, settings: Settings, seed: int) -> list[Step]:
        model = self.model(problem, settings, seed)
        text = model.model_to_string().partition("end of trees")[0]
        trees, each = list(map(_parsed, text.split("\nTree=")[1:])), model.num_model_per_iteration()
        steps = [packed([trees[group::each] for group in range(each)])]
        if (offset := self._offset(problem)) is not None:
            return [*steps, (Exponential, {"offset": np.array(offset, np.float32)})]
        return steps + [affine(np.array([[0, 1]]), np.zeros(2))] * (problem.task.outputs == 2)

    def _offset(self, problem: Problem) -> float | None:
        """Returns what takes the scaled labels back to starting at 0, if they are amounts."""
        offset = problem.task.mean / problem.task.scale
        usable = self.amounts and not problem.task.classes and (problem.y + offset).min() > -1e-5
        return offset if usable and offset > 0 else None


def _threads(problem: Problem) -> int:
    """Both libraries take -1 for as many as they may use."""
    return 1 if turns.are_shared() or problem.x.size <= _SMALL else -1


def _parsed(text: str) -> Tree:
    """Reads a tree of LightGBM's model text, in which the child ~i is leaf i."""
    fields = {
        key: value.split() for key, _, value in (line.partition("=") for line in text.splitlines())
    }
    leaves = np.array(fields["leaf_value"], float)
    inner, none = len(leaves) - 1, np.full(len(leaves), -1)
    left, right, feature = (
        np.array(fields[key], int) for key in ("left_child", "right_child", "split_feature")
    )
    left, right = (np.r_[np.where(c < 0, inner + ~c, c), none] for c in (left, right))
    threshold = np.r_[np.array(fields["threshold"], float), none]
    return Tree(
        left, right, np.r_[feature, none], threshold, np.r_[np.zeros(inner), leaves][:, None]
    )
