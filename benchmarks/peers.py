"""MLDG in PyTorch, built in the three ways that it is published or would be written."""

import copy
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from benchmarks import cases
from benchmarks.cases import Case

Batch = tuple[torch.Tensor, torch.Tensor]


class _Block(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.attention = nn.ModuleList(nn.Linear(width, width) for _ in range(4))
        self.first_norm = nn.LayerNorm(width, 1e-3)
        self.dense = nn.Sequential(
            nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.second_norm = nn.LayerNorm(width, 1e-3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The fused attention kernel has no second derivative.
        q, k, v = (
            self.attention[i](x).unflatten(-1, (cases.HEADS, -1)).transpose(1, 2) for i in range(3)
        )
        mixed = torch.softmax((q * q.shape[-1] ** -0.5) @ k.transpose(-1, -2), -1) @ v
        x = self.first_norm(x + self.attention[3](mixed.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.dense(x))


def _unit(inputs: int, filters: int, size: int, stride: int) -> nn.Module:
    norm = nn.BatchNorm2d(filters, 1e-3).requires_grad_(False)
    return nn.Sequential(nn.Conv2d(inputs, filters, size, stride, size // 2, bias=False), norm)


class _Residual(nn.Module):
    def __init__(self, inputs: int, filters: int):
        super().__init__()
        stride = 1 if inputs == filters else 2
        self.inner = nn.Sequential(
            _unit(inputs, filters, 3, stride), nn.ReLU(), _unit(filters, filters, 3, 1)
        )
        self.skip = nn.Identity() if stride == 1 else _unit(inputs, filters, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.inner(x) + self.skip(x))


class _Mean(nn.Module):
    def __init__(self, axes: tuple[int, ...]):
        super().__init__()
        self.axes = axes

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(self.axes)


def network(case: Case) -> nn.Module:
    torch.manual_seed(0)
    width, layers = case.shape[-1], []
    if case.kind == "mlp":
        layers, width = [nn.Linear(width, case.hidden), nn.ReLU()], case.hidden
    elif case.kind == "cnn":
        conv, size = (nn.Conv2d, 3) if len(case.shape) == 3 else (nn.Conv1d, 7)
        for filters in cases.CNN_FILTERS:
            layers, width = [*layers, conv(width, filters, size, 2), nn.ReLU()], filters
        layers.append(_Mean(tuple(range(2, len(case.shape) + 1))))
    elif case.kind == "transformer":
        layers = [_Block(width), _Block(width), _Mean((1,))]
    else:
        layers, width = [_unit(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
        for filters in cases.RESNET_STAGES:
            layers = [*layers, _Residual(width, filters), _Residual(filters, filters)]
            width = filters
        layers.append(_Mean((2, 3)))
    model = nn.Sequential(*layers, nn.Linear(width, case.classes)).eval()
    return model.to(memory_format=torch.channels_last) if len(case.shape) == 3 else model


def _trained(model: nn.Module) -> list[torch.Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def _loss(forward: Callable[..., torch.Tensor], batch: Batch) -> torch.Tensor:
    return functional.cross_entropy(forward(batch[0]), batch[1])


def through_higher(model: nn.Module, train: Batch, test: Batch) -> None:
    """With one meta-train pass, where the Transfer-Learning-Library makes two."""
    import higher

    inner = torch.optim.SGD(_trained(model), cases.ALPHA)
    with higher.innerloop_ctx(model, inner, copy_initial_weights=False) as (adapted, optimizer):
        f = _loss(adapted, train)
        optimizer.step(f)
        (f + cases.BETA * _loss(adapted, test)).backward()


def by_hand(model: nn.Module, train: Batch, test: Batch) -> None:
    named = {name: p for name, p in model.named_parameters() if p.requires_grad}
    f = _loss(model, train)
    grads = torch.autograd.grad(f, list(named.values()), create_graph=True)
    adapted = {
        n: torch.add(p, g, alpha=-cases.ALPHA)
        for (n, p), g in zip(named.items(), grads, strict=True)
    }
    (
        f + cases.BETA * _loss(lambda x: torch.func.functional_call(model, adapted, x), test)
    ).backward()


def as_domainbed(model: nn.Module, train: Batch, test: Batch) -> None:
    """First order: a copy of the network takes an inner Adam step. It is other maths."""
    inner = copy.deepcopy(model)
    _loss(inner, train).backward()
    torch.optim.Adam(_trained(inner), 1e-4, fused=True).step()
    grads = torch.autograd.grad(_loss(inner, test), _trained(inner))
    for parameter, own, grad in zip(_trained(model), _trained(inner), grads, strict=True):
        parameter.grad = own.grad + cases.BETA * grad


STEPS = {"higher": through_higher, "torch": by_hand, "domainbed": as_domainbed}


def _tensors(case: Case, batches: int) -> Batch:
    x, y, _ = map(torch.from_numpy, case.data(batches))
    return x, y


def _split(case: Case, data: Batch, rows: torch.Tensor) -> tuple[Batch, Batch]:
    """Maps rows [domains, examples] to the meta-train and meta-test batches."""

    def batch(chosen: torch.Tensor) -> Batch:
        x = data[0][chosen]
        return x.movedim(-1, 1) if case.kind in ("cnn", "resnet") else x, data[1][chosen]

    return batch(rows[:-1].flatten()), batch(rows[-1])


def trainer(name: str, case: Case) -> Callable[[], Any]:
    device, each = "cuda" if torch.cuda.is_available() else "cpu", case.batches * case.per_domain
    model, data = network(case).to(device), [t.to(device) for t in _tensors(case, case.batches)]
    optimizer = torch.optim.Adam(_trained(model), 1e-4, fused=True)

    def train() -> None:
        orders = torch.rand(case.steps, cases.DOMAINS, 1).argsort(1)
        within = torch.randint(each, (case.steps, cases.DOMAINS, case.per_domain))
        for rows in (each * orders + within).to(device):
            optimizer.zero_grad()
            STEPS[name](model, *_split(case, data, rows))
            optimizer.step()
        _trained(model)[0].sum().item()  # Waits for a GPU.

    return with_best_threads(train) if case.kind == "mlp" else train


def with_best_threads(train: Callable[[], Any]) -> Callable[[], Any]:
    """Small operations can be faster on one thread, so the peer gets whichever suits it."""

    def seconds(threads: int) -> float:
        torch.set_num_threads(threads)
        return min(timeit.repeat(train, number=1, repeat=2))

    torch.set_num_threads(min({1, torch.get_num_threads()}, key=seconds))
    return train


def check(
    name: str,
    case: Case,
    weights: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    order: np.ndarray,
) -> tuple[float, int]:
    """Returns the relative error of a peer's meta-gradient from ours, and its operation count."""

    def as_torch(array: np.ndarray, like: torch.Tensor) -> torch.Tensor:
        tensor = torch.from_numpy(np.array(array))
        if like.ndim > 2:
            return tensor.movedim((-1, -2), (0, 1))
        return tensor.reshape(like.shape[::-1]).t()

    model = network(case)
    with torch.no_grad():
        for parameter, array in zip(_trained(model), weights, strict=True):
            parameter.copy_(as_torch(array, parameter))
    rows = torch.from_numpy(order[:, None] * case.per_domain + np.arange(case.per_domain))
    with _Counting() as counted:
        STEPS[name](model, *_split(case, _tensors(case, 1), rows))
    pairs = zip(_trained(model), expected, strict=True)
    error = sum(float((p.grad - as_torch(array, p)).square().sum()) for p, array in pairs)
    return (error / sum(float(np.square(array).sum()) for array in expected)) ** 0.5, counted.total


class _Counting(TorchDispatchMode):
    """Counts the floating-point operations of matrix products and convolutions."""

    total = 0

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if formula := flop_registry.get(function._overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=result)
        return result


def product_rates() -> tuple[float, float]:
    """Returns the FLOP/s of a large float32 matrix product: by default, and at best.

    PyTorch's default library, MKL, can reach only half of oneDNN's rate on an AMD processor.
    """
    a = torch.randn(2048, 2048)
    rates = [
        2 * len(a) ** 3 / min(timeit.repeat(partial(functional.linear, m, m), number=1, repeat=8))
        for m in (a, a.to_mkldnn())
    ]
    return rates[0], max(rates)
