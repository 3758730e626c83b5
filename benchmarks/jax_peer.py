"""The exact step written by hand in JAX, with all of a repeat's steps in one `lax.scan`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import cases
from benchmarks.cases import Case

Weights = Sequence[jax.Array]
Take = Callable[..., jax.Array]  # Gives the next weight, whose shape it is told.


def _dense(take: Take, x: jax.Array, units: int) -> jax.Array:
    return x @ take(x.shape[-1], units) + take(units)


def _conv(take: Take, x: jax.Array, filters: int, size: int, stride: int, pad: int) -> jax.Array:
    axes, names = x.ndim - 2, "HW"[: x.ndim - 2]
    kernel, layout = take(*[size] * axes, x.shape[-1], filters), f"N{names}C"
    numbers = (layout, f"{names}IO", layout)
    return lax.conv_general_dilated(
        x, kernel, [stride] * axes, [(pad, pad)] * axes, dimension_numbers=numbers
    )


def _norm(take: Take, x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-3) * take(x.shape[-1]) + take(x.shape[-1])


def _block(take: Take, x: jax.Array) -> jax.Array:
    width = x.shape[-1]
    q, k, v = (_dense(take, x, width).reshape(*x.shape[:2], cases.HEADS, -1) for _ in range(3))
    scores = jax.nn.softmax(jnp.einsum("nqhd,nkhd->nhqk", q * q.shape[-1] ** -0.5, k))
    mixed = jnp.einsum("nhqk,nkhd->nqhd", scores, v).reshape(x.shape)
    x = _norm(take, x + _dense(take, mixed, width))
    return _norm(take, x + _dense(take, jax.nn.relu(_dense(take, x, 2 * width)), width))


def _resnet(take: Take, x: jax.Array) -> jax.Array:
    def unit(x: jax.Array, filters: int, size: int, stride: int) -> jax.Array:
        return _conv(take, x, filters, size, stride, size // 2) * (1 + 1e-3) ** -0.5

    padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
    x = jax.nn.relu(unit(x, 64, 7, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for filters in cases.RESNET_STAGES:
        for stride in (1 if filters == x.shape[-1] else 2, 1):
            inner = unit(jax.nn.relu(unit(x, filters, 3, stride)), filters, 3, 1)
            x = jax.nn.relu(inner + (x if stride == 1 else unit(x, filters, 1, stride)))
    return x


def _logits(case: Case, take: Take, x: jax.Array) -> jax.Array:
    if case.kind == "mlp":
        x = jax.nn.relu(_dense(take, x, case.hidden))
    elif case.kind == "cnn":
        for filters in cases.CNN_FILTERS:
            x = jax.nn.relu(_conv(take, x, filters, 3 if x.ndim == 4 else 7, 2, 0) + take(filters))
    else:
        x = _block(take, _block(take, x)) if case.kind == "transformer" else _resnet(take, x)
    return _dense(take, x.mean(tuple(range(1, x.ndim - 1))), case.classes)


def _objective(case: Case, weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
    def loss(weights: Weights, rows: slice) -> jax.Array:
        waiting: Iterator[jax.Array] = iter(weights)
        logs = jax.nn.log_softmax(_logits(case, lambda *s: next(waiting).reshape(s), x[rows]))
        return -jnp.mean(jnp.sum(logs * jax.nn.one_hot(y[rows], case.classes), axis=1))

    f, grads = jax.value_and_grad(loss)(weights, slice(-case.per_domain))
    adapted = [w - cases.ALPHA * g for w, g in zip(weights, grads, strict=True)]
    return f + cases.BETA * loss(adapted, slice(-case.per_domain, None))


def _initial(case: Case) -> list[np.ndarray]:
    random, weights = np.random.default_rng(0), []

    def take(*shape: int) -> np.ndarray:
        scale = np.prod(shape[:-1]) ** -0.5 if shape[1:] else 0.5
        weights.append(random.normal(0, scale, shape).astype(np.float32))
        return weights[-1]

    jax.eval_shape(lambda x: _logits(case, take, x), jnp.zeros((1, *case.shape)))
    return weights


def trainer(_: str, case: Case) -> Callable[[], Any]:
    x, y = map(jnp.asarray, case.data(case.batches)[:2])
    each, random = case.batches * case.per_domain, np.random.default_rng(0)

    @jax.jit
    def run(state: Any, x: jax.Array, y: jax.Array, batches: jax.Array) -> Any:
        def step(state: Any, rows: jax.Array) -> Any:
            count, weights, first, second = state
            grads = jax.grad(_objective, 1)(case, weights, x[rows], y[rows])
            first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, grads)
            second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, grads)
            rate = 1e-4 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            weights = jax.tree.map(
                lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-7), weights, first, second
            )
            return (count + 1, weights, first, second), None

        return lax.scan(step, state, batches)[0]

    weights = _initial(case)
    state = [(np.float32(1), weights, *[jax.tree.map(np.zeros_like, weights)] * 2)]

    def train() -> None:
        orders = random.random((case.steps, cases.DOMAINS, 1)).argsort(1)
        within = random.integers(each, size=(case.steps, cases.DOMAINS, case.per_domain))
        rows = (each * orders + within).reshape(case.steps, -1)
        state[0] = jax.block_until_ready(run(state[0], x, y, rows))

    return train


def check(
    case: Case, weights: Sequence[np.ndarray], expected: Sequence[np.ndarray], order: np.ndarray
) -> float:
    """Returns the relative error of this meta-gradient from ours."""
    x, y, _ = case.data(1)
    rows = (order[:, None] * case.per_domain + np.arange(case.per_domain)).ravel()
    grads = jax.jit(jax.grad(_objective, 1), static_argnums=0)(case, weights, x[rows], y[rows])
    found, expected = (np.concatenate([np.ravel(g) for g in each]) for each in (grads, expected))
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
