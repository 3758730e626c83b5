"""The paper's two cart-pole experiments, and one in which sensors give the answer away."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mldg_tf import rl, seeds
from mldg_tf.errors import check_choice
from mldg_tf.experiments import animation, control
from mldg_tf.rl.hinted_cartpole import WIRES
from mldg_tf.study.policies import PolicyRecipe

_RECIPE = PolicyRecipe(
    rl.Reinforce(), hidden=(50,), steps=150, episodes_per_domain=16, learning_rate=0.01
)
_HINTED_RECIPE = dataclasses.replace(_RECIPE, episodes_per_domain=8, scored_episodes=4)
_WIRINGS, _WIRED_SOURCES = 60, 12
_SOLVED = 195
# Each method's best settings from `--split=development --trials=6 --draws=2`, where those were
# not the defaults.
_TUNED = {
    "rl-random-source": {"learning_rate": 0.052},
    "rl-all": {"learning_rate": 0.03},
    "rl-undo-bias": {"learning_rate": 0.03, "penalty": 1.0},
    "mldg": {"learning_rate": 0.03, "alpha": 0.25, "meta_test_share": 0.5},
    "mldg-gc": {"learning_rate": 0.03},
    "mldg-gn": {"learning_rate": 0.03},
}
_HINTED_TUNED = {
    "rl-random-source": {"learning_rate": 0.017},
    "rl-all": {"learning_rate": 0.0058},
    "rl-undo-bias": {"learning_rate": 0.0033},
    "mldg-gc": {"learning_rate": 0.0033, "alpha": 0.25, "meta_test_share": 0.5},
    "mldg-gn": {"learning_rate": 0.03, "alpha": 0.25, "meta_test_share": 0.5},
}


def run(vary: str = "length", **options: Any) -> dict[str, Any]:
    """Takes the options of `control.run`.

    Args:
        vary: What differs between domains: the pole's length (the default), length_mass, or the
            wiring of sensors that give the answer away.
    """
    check_choice("`vary`", vary, ("length", "length_mass", "wiring"))
    if vary == "length":
        domains = rl.CartPole({f"length={n / 2}": {"length": n / 2} for n in range(1, 10)})
    else:
        domains = _grid(lengths=(0.5, 2.5, 4.5), masses=(1, 2, 3))
    development = _grid(lengths=(0.75, 2.25, 4.25), masses=(0.8, 1.5, 2.5))
    experiment = control.Experiment(
        f"cartpole-{vary}",
        domains,
        development,
        _RECIPE,
        _TUNED,
        animation.draw_cartpole,
        cap=_SOLVED,
    )
    return control.run(_hinted(experiment) if vary == "wiring" else experiment, **options)


def _hinted(experiment: control.Experiment) -> control.Experiment:
    drawn = 1 + seeds.generator("wirings").choice(2**WIRES - 1, (2, _WIRINGS), replace=False)
    domains, development = (
        rl.HintedCartPole({f"wiring={n}": {"wiring": n} for n in sorted(own)})
        for own in drawn.tolist()
    )
    return dataclasses.replace(
        experiment,
        domains=domains,
        development=development,
        recipe=_HINTED_RECIPE,
        tuned=_HINTED_TUNED,
        sources=_WIRED_SOURCES,
    )


def _grid(lengths: Sequence[float], masses: Sequence[float]) -> rl.CartPole:
    return rl.CartPole(
        {
            f"length={length},mass={mass}": {"length": length, "cart_mass": mass}
            for length in lengths
            for mass in masses
        }
    )
