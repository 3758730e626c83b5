"""What a user would try in place of our default, and in place of adapting."""

import copy
import warnings
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from sklearn import compose, dummy, ensemble, impute, linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline

NAMES = ("constant", "linear", "forest", "boosting")
_FINE_TUNING_STEPS = 20


class Peers:
    """A constant, a linear model, a random forest, LightGBM and an MLP, at about their defaults."""

    def __init__(self, x: pd.DataFrame, y: np.ndarray, regression: bool):
        self._encoder, self._regression = _encoder().fit(x), regression
        self._x, self._y = self._encoder.transform(x), y
        fitted = (model.fit(self._x, y) for model in _models(regression))
        self.stock = {n: self._on_frames(m) for n, m in zip(NAMES, fitted, strict=True)}
        kind = neural_network.MLPRegressor if regression else neural_network.MLPClassifier
        self._network = kind(hidden_layer_sizes=[256], max_iter=30, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            self._network.fit(self._x, self._scaled(y))

    def coral(self, x: pd.DataFrame) -> Any:
        """skada's CORAL gives the sources the site's covariance. A linear model trains on them."""
        import skada

        x = self._encoder.transform(x)
        roles = np.repeat([1, -1], [len(self._x), len(x)])
        moved = skada.CORALAdapter().fit_transform(np.vstack([self._x, x]), sample_domain=roles)
        model = _models(self._regression)[1].fit(moved[roles > 0], self._y)
        return _Wrapped(model, lambda _: moved[roles < 0])

    def fine_tuned(self, x: pd.DataFrame, y: np.ndarray) -> Any:
        """The MLP goes on training, on these rows alone."""
        network, x = copy.deepcopy(self._network), self._encoder.transform(x)
        for _ in range(_FINE_TUNING_STEPS):
            network.partial_fit(x, self._scaled(y))
        scale = (self._y.std(), self._y.mean()) if self._regression else (1, 0)
        return _Wrapped(network, self._encoder.transform, *scale)

    def _scaled(self, y: np.ndarray) -> np.ndarray:
        return (y - self._y.mean()) / self._y.std() if self._regression else y

    def _on_frames(self, model: Any) -> Any:
        return _Wrapped(model, self._encoder.transform)


class _Wrapped:
    def __init__(self, model: Any, encode: Any, scale: float = 1, mean: float = 0):
        self.classes_ = getattr(model, "classes_", None)
        self.predict = lambda x: model.predict(encode(x)) * scale + mean
        self.predict_proba = lambda x: model.predict_proba(encode(x))


def answers(model: Any, x: pd.DataFrame, classes: int) -> np.ndarray:
    """Returns values, or a probability for each of all the classes."""
    if not classes:
        return model.predict(x)
    found = np.zeros((len(x), classes))
    found[:, model.classes_] = model.predict_proba(x)
    return found


def _models(regression: bool) -> list[Any]:
    forest = {"n_estimators": 200, "n_jobs": -1, "random_state": 0}
    if regression:
        return [
            dummy.DummyRegressor(),
            linear_model.RidgeCV(np.logspace(-2, 4, 13)),
            ensemble.RandomForestRegressor(max_features=1 / 3, **forest),
            lightgbm.LGBMRegressor(verbose=-1),
        ]
    return [
        dummy.DummyClassifier(),
        linear_model.LogisticRegression(max_iter=1000),
        ensemble.RandomForestClassifier(**forest),
        lightgbm.LGBMClassifier(verbose=-1),
    ]


def _encoder() -> Any:
    numbers = make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    names = preprocessing.OneHotEncoder(
        handle_unknown="ignore", sparse_output=False, max_categories=100
    )
    selector = compose.make_column_selector(dtype_include="number")
    return compose.make_column_transformer((numbers, selector), remainder=names)
