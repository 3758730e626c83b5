"""Times the product beside JAX and PyTorch, having checked that they compute our update."""

import contextlib
import dataclasses
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks import cases, ppo, timing

_OURS = (
    "mldg",
    "mldg-measured",
    "mldg-gc",
    "mldg-gn",
    "first-order",
    "erm",
    "keras",
    "mldg-bfloat16",
)
_EXACT_PEERS = ("higher", "torch")
_EVERYONE = (*_OURS, "jax", *_EXACT_PEERS, "domainbed")
_ON_A_SUITE = {
    "accuracy": "accuracy.report",
    "gain": "accuracy.against_erm",
    "autogluon": "accuracy.against_autogluon",
}
_NAMES = (
    *cases.CASES,
    "cartpole",
    "ppo",
    "features",
    "sweep",
    "dask",
    "jobs",
    "large",
    "scale",
    *_ON_A_SUITE,
)
_CASES = flags.DEFINE_list("cases", list(_NAMES), "What to time.")
_CONTENDERS = flags.DEFINE_list("contenders", list(_EVERYONE), "Who runs. mldg always does.")
_REPEATS = flags.DEFINE_integer("repeats", 5, "Timed turns for each contender.", lower_bound=1)
_TABLE = flags.DEFINE_string("dataset", None, "The sweep's numeric CSV. Default: a generated one.")
_LABEL = flags.DEFINE_string("label_column", "label", "Its column of classes.")
_DOMAIN = flags.DEFINE_string("domain_column", "domain", "Its column of domains.")
_SUITE = flags.DEFINE_string(
    "suite", None, "For accuracy, gain and autogluon: a folder of tables with a manifest.json."
)
_AUTOGLUON = flags.DEFINE_string("autogluon_python", sys.executable, "A Python that has AutoGluon.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "The sweep's seeds.", lower_bound=1)
_EXPORT = flags.DEFINE_string("export", None, "Save each network's step here, and time nothing.")
_PJRT = flags.DEFINE_string(
    "pjrt", None, "Time the steps saved here under JAX, without TensorFlow."
)
flags.register_validator("cases", lambda given: set(given) <= set(_NAMES), f"Choose from {_NAMES}")
flags.register_validator(
    "contenders", lambda given: set(given) <= set(_EVERYONE), f"Choose from {_EVERYONE}"
)

_MOST_ERROR = 1e-3
_CARTPOLE_STEPS = 40
_MANY_DOMAINS_STEPS = 3_000


def _maker(name: str) -> str:
    return f"{'ours' if name in _OURS else 'jax_peer' if name == 'jax' else 'peers'}.trainer"


def _supervised(name: str) -> None:
    case, small = cases.CASES[name], dataclasses.replace(cases.CASES[name], per_domain=2)
    with timing.process() as ours, timing.process() as peers:
        update = ours.submit(timing.call, "ours.gradient", small).result()
        checks = [
            peers.submit(timing.call, "peers.check", p, small, *update).result()
            for p in _EXACT_PEERS
        ]
    with timing.process() as peer:
        error = peer.submit(timing.call, "jax_peer.check", small, *update).result()
    error = max(error, *(error for error, _ in checks))
    if not error < _MOST_ERROR:
        sys.exit(f"error: in {name}, an exact peer's update differs from ours by {error:.1e}.")
    print(f"\n{name}: peers match to {error:.0e}.")
    floor = _floor(checks[-1][1] * case.per_domain / small.per_domain)
    names = dict.fromkeys(["mldg", *_CONTENDERS.value])
    makers = {n: (_maker(n), n, case) for n in names}
    timings = timing.race(makers, _REPEATS.value)
    _print(timings, case.steps)
    print(f"mldg takes {timings['mldg'].median / case.steps / floor:.2f} times that floor.")


def _under_pjrt(name: str) -> None:
    case = cases.CASES[name]
    makers = {"mldg": ("pjrt.trainer", Path(_PJRT.value, name), case.steps)}
    makers |= {n: (_maker(n), n, case) for n in _CONTENDERS.value if n not in _OURS}
    print(f"\n{name}: our saved step under JAX's PJRT client, with its inputs on the device.")
    _print(timing.race(makers, _REPEATS.value), case.steps)


def _cartpole(_: Path) -> None:
    for episodes in cases.EPISODES:
        makers = {
            "mldg": ("ours.cartpole_trainer", _CARTPOLE_STEPS, episodes),
            "torch": ("cartpole_peer.trainer", _CARTPOLE_STEPS, episodes),
        }
        timings = timing.race(makers, _REPEATS.value)
        played = _CARTPOLE_STEPS * len(cases.LENGTHS) * episodes * cases.HORIZON
        rates = ", ".join(f"{name} {played / t.median / 1e6:.2f}" for name, t in timings.items())
        print(f"\ncartpole, {episodes} episodes a domain: million live steps a second: {rates}.")
        _print(timings, _CARTPOLE_STEPS)


def _ppo(_: Path) -> None:
    names = ("compiled", "gymnasium", "sb3")
    for environment in ppo.BUDGETS:
        with contextlib.ExitStack() as stack:
            workers = {name: stack.enter_context(timing.process()) for name in names}
            found = np.array(
                [
                    [w.submit(ppo.run, n, environment, seed).result() for n, w in workers.items()]
                    for seed in range(ppo.SEEDS)
                ]
            )
        seconds, returns = np.median(found[..., 0], axis=0), found[..., 1].T
        print(f"\n{environment:14}{'seconds':>9}{'first':>7}{'speed-up':>10}  returns by seed")
        for name, own, first, scores in zip(names, seconds, found[0, :, 0], returns, strict=True):
            cells = f"{own:9.2f}{first:7.1f}{seconds[-1] / own:10.1f}"
            print(
                f"{name:14}{cells}  {scores.round().tolist()}, mean {scores.mean():.0f}", flush=True
            )


def _features(scratch: Path) -> None:
    cases.write_images(images := scratch / "images", cases.FEATURE_IMAGES, side=227)
    for precision in ("bfloat16", "float32"):
        print(f"\nfeatures in {precision}: a step is one image.")
        makers = {"mldg": "features.ours", "transformers": "features.peer"}
        calls = {name: (maker, images, precision) for name, maker in makers.items()}
        _print(timing.race(calls, _REPEATS.value), cases.FEATURE_IMAGES)
    _floor(cases.SIGLIP_FLOPS)


def _sweep(scratch: Path) -> None:
    if (table := _TABLE.value) is None:
        cases.write_table(table := scratch / "table.csv", rows=8_000)
    given = {
        "dataset": table,
        "label_column": _LABEL.value,
        "domain_column": _DOMAIN.value,
        "seeds": _SEEDS.value,
    }
    own = ["--methods=pooled,erm,mldg,mldg-gc,mldg-gn"]  # The runs that the peer does.
    own += ["--selection=source_validation"]
    own += [f"--{name}={value}" for name, value in {**given, "output_dir": scratch / "out"}.items()]
    seconds = []
    for command in (["mldg_cli", "compare", *own], ["benchmarks.sweep_peer", *given.values()]):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", *map(str, command)], check=True)
        seconds.append(time.perf_counter() - start)
    print(
        f"\nsweep: bin/compare took {seconds[0]:.0f} s, and PyTorch {seconds[1]:.0f} s: "
        f"{seconds[1] / seconds[0]:.1f} times as long."
    )


def _jobs(scratch: Path) -> None:
    found = []
    for times in (1, 10):
        with timing.process() as ours:
            (folder := scratch / str(times)).mkdir()
            found.append(ours.submit(timing.call, "jobs.seconds", folder, times).result())
    print(f"\n{'seconds':28}{'usual':>8}{'ten times':>11}")
    for name, usual in found[0].items():
        print(f"{name:28}{usual:8.2f}{found[1][name]:11.2f}")


def _large(scratch: Path) -> None:
    print()
    for rows, images in ((100_000, 10_000), (1_000_000, 100_000)):
        cases.write_table(table := scratch / f"{rows}-rows.csv", rows)
        cases.write_images(folder := scratch / f"{images}-images", images, side=32)
        for path in (table, folder):
            with timing.process() as ours:
                seconds, megabytes = ours.submit(timing.call, "scale.train", path).result()
            print(f"train on {path.stem}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)


def _scale(_: Path) -> None:
    print("\nA small MLP on 10 domains (mldg), and on 1,000.")
    counts = {"mldg": 10, "1,000 domains": 1_000}
    makers = {name: ("scale.many_domains", n, _MANY_DOMAINS_STEPS) for name, n in counts.items()}
    _print(timing.race(makers, _REPEATS.value), _MANY_DOMAINS_STEPS)
    print("\nResNet-50 on 3 x 8 images, with the inner step on its head.")
    makers = {
        "mldg": ("scale.resnet50", 8, {"adapt": "output"}),
        "erm": ("scale.resnet50", 8, None),
    }
    _print(timing.race(makers, _REPEATS.value), 1)
    print("\nResNet-50 on 3 x 32 images, all adapted, in micro-batches of 8. One repeat.")
    options = {"micro_batch_size": 8, "alpha": 5e-4, "beta": cases.BETA}
    _print(timing.race({"mldg": ("scale.resnet50", 32, options)}, 1), 1)


def _on_a_suite(name: str) -> None:
    if _SUITE.value:
        _require(*["skada"] * (name == "accuracy"))
        timing.call(
            _ON_A_SUITE[name], Path(_SUITE.value), *[_AUTOGLUON.value] * (name == "autogluon")
        )
    else:
        print(f"\n{name}: skipped, since it needs --suite.")


def _floor(operations: float) -> float:
    """Prints and returns the seconds that a step's matrix products take at the best rate."""
    with timing.process() as peers:
        default, best = peers.submit(timing.call, "peers.product_rates").result()
    print(
        f"At {best / 1e9:.0f} GFLOP/s, its products take {1e3 * operations / best:.3g} ms. "
        f"PyTorch's default product reaches {default / 1e9:.0f} GFLOP/s."
    )
    return operations / best


def _print(timings: dict[str, timing.Timing], steps: int) -> None:
    print(f"{'':14}{'ms a step':>11}{'spread':>8}{'x mldg':>8}{'compile s':>11}{'peak MB':>9}")
    for name, t in timings.items():
        ratio = t.median / timings["mldg"].median
        print(
            f"{name:14}{1e3 * t.median / steps:11.3f}{t.spread:8.0%}{ratio:8.2f}"
            f"{t.compile_seconds:11.1f}{t.peak_megabytes:9.0f}",
            flush=True,
        )


def _require(*packages: str) -> None:
    if not all(map(importlib.util.find_spec, packages)):
        sys.exit(
            f"error: this needs more packages. Run: .venv/bin/pip install {' '.join(packages)}"
        )


def main(_: list[str]) -> None:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    networks = [name for name in _CASES.value if name in cases.CASES]
    if _EXPORT.value:
        for name in networks:
            timing.call("lowering.export", cases.CASES[name], Path(_EXPORT.value, name))
        return
    if _PJRT.value:
        _require("jax", *{"torch", "higher"}.intersection(_CONTENDERS.value))
        for name in networks:
            _under_pjrt(name)
        return
    with_peers = {"cartpole": _cartpole, "ppo": _ppo, "features": _features, "sweep": _sweep}
    others = {**with_peers, "jobs": _jobs, "large": _large, "scale": _scale}
    others["dask"] = lambda scratch: timing.call("dask_sweep.report", scratch)
    if networks or with_peers.keys() & _CASES.value:
        _require("jax", "torch", "higher", *["transformers"] * ("features" in _CASES.value))
    _require(*["stable_baselines3"] * ("ppo" in _CASES.value))
    for name in _CASES.value:
        if name in networks:
            _supervised(name)
        elif name in _ON_A_SUITE:
            _on_a_suite(name)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                others[name](Path(scratch))


if __name__ == "__main__":
    app.run(main)
