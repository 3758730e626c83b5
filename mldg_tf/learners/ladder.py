"""The settings that a search on held-out sources tries, in order. The first are the defaults.

They were chosen on the development sets. Plain training gets the same lengths as MLDG.
"""

from collections.abc import Mapping, Sequence

Rung = Mapping[str, float]

# What a run understands beside its model's own settings, with the values that change nothing.
TRAINING: Rung = {"weight_decay": 0.0, "least_steps": 0.0}
SHARE = "meta_test_share"

_LONG: Rung = {"least_steps": 1500.0}  # A strong step starts slowly.
_DECAY: Rung = {"weight_decay": 10.0}

PLAIN: Sequence[Rung] = ({}, _LONG, {**_LONG, "weight_decay": 1.0}, _DECAY)
RUNGS = len(PLAIN)


def _strong(medium: Rung, high: Rung) -> Sequence[Rung]:
    half = {SHARE: 0.5}
    return {}, {**half, **medium, **_LONG}, {**half, **high, **_LONG}, {**half, **medium, **_DECAY}


BY_VARIANT: Mapping[str, Sequence[Rung]] = {
    "vanilla": _strong({"alpha_scale": 30.0}, {"alpha_scale": 100.0}),
    "gc": _strong({"alpha_scale": 30.0}, {"alpha_scale": 300.0}),
    "gn": _strong({"beta_scale": 30.0}, {"alpha_scale": 30.0, "beta_scale": 30.0}),
}
