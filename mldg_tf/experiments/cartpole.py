"""The paper's two cart-pole experiments."""

from collections.abc import Sequence
from typing import Any

from mldg_tf import rl
from mldg_tf.errors import check_choice
from mldg_tf.experiments import animation, control
from mldg_tf.study.policies import PolicyRecipe

_RECIPE = PolicyRecipe(
    rl.Reinforce(), hidden=(50,), steps=150, episodes_per_domain=16, learning_rate=0.01
)
# Each method's best of four trials, from `--split=development --trials=4 --draws=2`, where that
# was not the default.
_TUNED = {
    "rl-random-source": {"learning_rate": 0.0081},
    "mldg-gc": {"learning_rate": 0.0081, "alpha": 0.0055, "beta": 0.72},
}


def run(vary: str = "length", **options: Any) -> dict[str, Any]:
    """Takes the options of `control.run`.

    Args:
        vary: What differs between domains: the pole's length (the default), or length_mass.
    """
    check_choice("`vary`", vary, ("length", "length_mass"))
    if vary == "length":
        domains = rl.CartPole({f"length={n / 2}": {"length": n / 2} for n in range(1, 10)})
    else:
        domains = _grid(lengths=(0.5, 2.5, 4.5), masses=(1, 2, 3))
    development = _grid(lengths=(0.75, 2.25, 4.25), masses=(0.8, 1.5, 2.5))
    experiment = control.Experiment(
        f"cartpole-{vary}", domains, development, _RECIPE, _TUNED, animation.draw_cartpole
    )
    return control.run(experiment, **options)


def _grid(lengths: Sequence[float], masses: Sequence[float]) -> rl.CartPole:
    return rl.CartPole(
        {
            f"length={length},mass={mass}": {"length": length, "cart_mass": mass}
            for length in lengths
            for mass in masses
        }
    )
