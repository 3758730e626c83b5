"""The paper's mountain-car experiment."""

from typing import Any

import numpy as np

from mldg_tf import rl
from mldg_tf.experiments import animation, control
from mldg_tf.study.policies import PolicyRecipe

_RECIPE = PolicyRecipe(
    rl.QLearning(action_repeat=4, discount=0.97),
    hidden=(64, 64),
    steps=2500,
    episodes_per_domain=4,
    learning_rate=0.003,
)
# Each method's best of four random trials, by the return in the development domains that it
# trained in, where that was not the default.
_TUNED = {
    "rl-random-source": {"learning_rate": 0.0024},
    "mldg-gc": {"learning_rate": 0.0024, "alpha": 0.0055, "beta": 0.72},
}


def run(**options: Any) -> dict[str, Any]:
    """Varies the mountain's height. See `control.run`."""
    experiment = control.Experiment(
        "mountain_car",
        _heights(first=0.0015),
        _heights(first=0.0014),
        _RECIPE,
        _TUNED,
        animation.draw_mountain_car,
        push_along_the_velocity,
    )
    return control.run(experiment, **options)


def push_along_the_velocity(observations: np.ndarray) -> np.ndarray:
    """The usual hand-written rule. It is a yardstick, and plays no part in training."""
    return np.where(observations[:, 1] < 0, 0, 2)


def _heights(first: float) -> rl.MountainCar:
    gravities = [round(first + 0.00025 * step, 5) for step in range(9)]
    return rl.MountainCar({f"gravity={gravity}": {"gravity": gravity} for gravity in gravities})
