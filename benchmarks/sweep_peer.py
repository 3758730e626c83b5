"""The default sweep of `bin/compare` on a numeric table, as a PyTorch loop with `higher`.

Run as `python -m benchmarks.sweep_peer TABLE LABEL DOMAIN SEEDS`. It has the same methods, network,
batches, steps, weight averaging and checkpoints. In its favour, alpha and beta are fixed numbers,
and it neither audits nor calibrates nor writes a report.
"""

import itertools
import sys
from collections.abc import Iterable

import higher
import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from benchmarks import peers

_METHODS = ("pooled", "erm", "mldg", "mldg-gc", "mldg-gn")
_RATES = (0.005, 0.0015, 0.015)  # One for each trial.
_STEPS, _CHECKPOINTS, _UNAVERAGED, _PER_DOMAIN, _HIDDEN = 500, 10, 100, 32, 256
_ALPHA, _GN_BETA = 0.02, 0.01


def _flat(grads: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.cat([g.flatten() for g in grads])


def _backward(method: str, model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    if method in ("pooled", "erm"):
        cross_entropy(model(x), y).backward()
        return
    train, test = (x[:-_PER_DOMAIN], y[:-_PER_DOMAIN]), (x[-_PER_DOMAIN:], y[-_PER_DOMAIN:])
    weights, beta = list(model.parameters()), len(test[0]) / len(train[0])
    if method == "mldg-gc":
        f, g = (cross_entropy(model(inputs), labels) for inputs, labels in (train, test))
        both = (_flat(torch.autograd.grad(loss, weights, create_graph=True)) for loss in (f, g))
        (f + beta * (g - _ALPHA * cosine_similarity(*both, 0))).backward()
        return
    inner = torch.optim.SGD(weights, _ALPHA)
    with higher.innerloop_ctx(model, inner, copy_initial_weights=False) as (adapted, optimizer):
        f = cross_entropy(adapted(train[0]), train[1])
        moved = optimizer.step(f)
        g = cross_entropy(adapted(test[0]), test[1])
        if method == "mldg-gn":
            beta = _GN_BETA
            g = _flat(torch.autograd.grad(g, moved, create_graph=True)).square().sum()
        (f + beta * g).backward()


def _run(
    method: str, rate: float, x: torch.Tensor, y: torch.Tensor, parts: list[torch.Tensor]
) -> tuple[float, float]:
    """`parts` has each source's training rows, the validation rows and the target's rows."""
    *sources, validation, target = parts
    model, mean = (
        nn.Sequential(nn.Linear(x.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, y.max() + 1))
        for _ in range(2)
    )
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    pools = [torch.cat(sources)] * len(sources) if method == "pooled" else sources
    rows = torch.stack([p[torch.randint(len(p), (_STEPS, _PER_DOMAIN))] for p in pools], 1)
    orders = torch.rand(_STEPS, len(sources), 1).argsort(1)
    best = (0.0, 0.0)
    for step, batch in enumerate(rows.take_along_dim(orders, 1).flatten(1), start=1):
        optimizer.zero_grad()
        _backward(method, model, x[batch], y[batch])
        optimizer.step()
        with torch.no_grad():
            share = 1 / max(step - _UNAVERAGED, 1)
            torch._foreach_lerp_(list(mean.parameters()), list(model.parameters()), share)
            if step % (_STEPS // _CHECKPOINTS) == 0:
                score = float((mean(x[validation]).argmax(1) == y[validation]).float().mean())
                if score >= best[0]:
                    best = score, float((mean(x[target]).argmax(1) == y[target]).float().mean())
    return best


def main(path: str, label: str, domain: str, seeds: str) -> None:
    table = pd.read_csv(path)
    y, domains = torch.tensor(pd.factorize(table.pop(label))[0]), table.pop(domain).to_numpy()
    raw, scores = torch.tensor(table.to_numpy(np.float32)), {name: [] for name in _METHODS}
    batch = raw[: 7 * _PER_DOMAIN], y[: 7 * _PER_DOMAIN]
    probe = nn.Sequential(
        nn.Linear(raw.shape[1], _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, y.max() + 1)
    )
    peers.with_best_threads(lambda: [_backward("mldg", probe, *batch) for _ in range(20)])
    for held_out, seed in itertools.product(pd.unique(domains), range(int(seeds))):
        torch.manual_seed(seed)
        rows = {d: torch.from_numpy(np.flatnonzero(domains == d)) for d in pd.unique(domains)}
        target = rows.pop(held_out)
        shuffled = [r[torch.randperm(len(r))] for r in rows.values()]
        sources = [r[len(r) // 10 :] for r in shuffled]
        parts = [*sources, torch.cat([r[: len(r) // 10] for r in shuffled]), target]
        deviation, mean = torch.std_mean(raw[torch.cat(sources)], 0)
        x = (raw - mean) / deviation
        for method in _METHODS:
            scores[method].append(max(_run(method, rate, x, y, parts) for rate in _RATES)[1])
    print({method: round(float(np.mean(found)), 4) for method, found in scores.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
