"""The product, through `fit` with default arguments, and a stock Keras `fit`."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

import mldg_tf
from benchmarks import cases
from benchmarks.cases import Case
from mldg_tf.data.batching import sampling

_GIVEN = {"alpha": cases.ALPHA, "beta": cases.BETA}  # As the peers have them.
_OPTIONS: dict[str, dict[str, Any]] = {
    "mldg": _GIVEN,
    "mldg-measured": {},
    "mldg-bfloat16": _GIVEN,
    "mldg-gc": {"variant": "gc", **_GIVEN},
    "mldg-gn": {"variant": "gn", "alpha": cases.ALPHA, "beta": 0.01},
    "first-order": {"second_order": False, **_GIVEN},
}


def network(case: Case) -> keras.Model:
    """Its trainable weights come in the order of those in `peers.network`."""
    keras.utils.set_random_seed(0)
    x = inputs = keras.Input(case.shape)
    if case.kind == "mlp":
        x = layers.Dense(case.hidden, "relu")(x)
    elif case.kind == "cnn":
        conv = layers.Conv2D if len(case.shape) == 3 else layers.Conv1D
        for filters in cases.CNN_FILTERS:
            x = conv(filters, 3 if len(case.shape) == 3 else 7, 2, activation="relu")(x)
    elif case.kind == "transformer":
        width = case.shape[-1]
        for _ in range(2):
            x = layers.LayerNormalization()(
                x + layers.MultiHeadAttention(cases.HEADS, width // cases.HEADS)(x, x)
            )
            x = layers.LayerNormalization()(
                x + layers.Dense(width)(layers.Dense(2 * width, "relu")(x))
            )
    else:
        x = _resnet(x)
    if len(x.shape) > 2:
        x = (
            layers.GlobalAveragePooling2D if len(x.shape) == 4 else layers.GlobalAveragePooling1D
        )()(x)
    return keras.Model(inputs, layers.Dense(case.classes)(x))


def _resnet(x: Any) -> Any:
    def unit(x: Any, filters: int, size: int, stride: int) -> Any:
        if stride > 1 and size > 1:
            x = layers.ZeroPadding2D(size // 2)(x)
        x = layers.Conv2D(filters, size, stride, "valid" if stride > 1 else "same", use_bias=False)(
            x
        )
        return layers.BatchNormalization(trainable=False)(x)

    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(unit(x, 64, 7, 2))))
    for filters in cases.RESNET_STAGES:
        for stride in (1 if filters == x.shape[-1] else 2, 1):
            inner = unit(layers.ReLU()(unit(x, filters, 3, stride)), filters, 3, 1)
            x = layers.ReLU()(inner + (x if stride == 1 else unit(x, filters, 1, stride)))
    return x


def compiled(name: str, case: Case, optimizer: Any, **options: Any) -> keras.Model:
    model = network(case)
    if name != "keras":
        model = (
            mldg_tf.ERM(model) if name == "erm" else mldg_tf.MLDG(model, seed=0, **_OPTIONS[name])
        )
    model.compile(
        optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), **options
    )
    return model


def trainer(name: str, case: Case) -> Callable[[], Any]:
    """Returns a function that takes the case's steps."""
    keras.config.set_dtype_policy("mixed_bfloat16" if name == "mldg-bfloat16" else "float32")
    model = compiled(name, case, keras.optimizers.Adam(1e-4))
    size = cases.DOMAINS * case.per_domain
    if name == "keras":
        x, y, _ = case.data(case.steps)
        return lambda: model.fit(x, y, batch_size=size, verbose=0)
    x, y, domains = case.data(case.batches)
    return lambda: model.fit(
        x, y, domains=domains, batch_size=size, steps_per_epoch=case.steps, verbose=0
    )


def gradient(case: Case) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Returns the initial weights, the first meta-gradient, and that step's order of domains."""
    model, (x, y, domains) = compiled("mldg", case, keras.optimizers.SGD(1.0)), case.data(1)
    # Sorted by creation, since a Functional model lists parallel branches by depth.
    variables = sorted(
        model.trainable_weights, key=lambda v: int(v.value._unique_id.rpartition("_")[2])
    )
    before = [variable.numpy() for variable in variables]
    model.fit(x, y, domains=domains, batch_size=len(x), verbose=0)
    order = sampling.draw_domains(0, np.arange(1), cases.DOMAINS, cases.DOMAINS)[0]
    return before, [old - new.numpy() for old, new in zip(before, variables, strict=True)], order


def cartpole_trainer(steps: int, episodes: int) -> Callable[[], Any]:
    poles = mldg_tf.rl.CartPole({length: {"length": length} for length in cases.LENGTHS})
    agent = mldg_tf.rl.MLDG(poles.network((cases.POLICY_UNITS,)), num_meta_test=cases.META_TEST)
    agent.compile(keras.optimizers.Adam(0.01))
    return lambda: agent.fit(poles, steps_per_epoch=steps, episodes_per_domain=episodes, verbose=0)
