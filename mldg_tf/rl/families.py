"""Domains that are one Gymnasium environment with different parameters."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from mldg_tf.errors import UserError
from mldg_tf.rl.acrobot import Acrobot
from mldg_tf.rl.cartpole import CartPole
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.gymnasium_domains import GymnasiumDomains
from mldg_tf.rl.hinted_cartpole import HintedCartPole
from mldg_tf.rl.mountain_car import MountainCar
from mldg_tf.rl.pendulum import Pendulum
from mldg_tf.rl.physics import Physics

_TWINS: dict[str, type[Physics]] = {
    "Acrobot-v1": Acrobot,
    "CartPole-v1": CartPole,
    "MountainCar-v0": MountainCar,
    "Pendulum-v1": Pendulum,
}
_KINDS: list[type[Physics]] = [*_TWINS.values(), HintedCartPole]
PHYSICS = {kind.__name__: kind for kind in _KINDS}
_MOST_DOMAINS = 1_000


def family(environment: str, **values: Sequence[Any]) -> Environments:
    """Returns a domain for each combination of the parameters' values.

    They are compiled physics if that has these parameters. Otherwise `gymnasium.make` gets them.

    >>> family("Pendulum-v1", g=[2, 4]).names
    ['g=2', 'g=4']
    """
    combinations = list(itertools.islice(itertools.product(*values.values()), _MOST_DOMAINS + 1))
    if not values or not 0 < len(combinations) <= _MOST_DOMAINS:
        raise UserError(
            f"`parameters` must make from 1 to {_MOST_DOMAINS:,} domains, as g=2,4,6,8 makes four."
        )
    settings = [dict(zip(values, chosen, strict=True)) for chosen in combinations]
    domains = {",".join(f"{k}={v}" for k, v in each.items()): each for each in settings}
    if (twin := _TWINS.get(environment)) and values.keys() <= twin.defaults.keys():
        return twin(domains, gymnasium.spec(environment).max_episode_steps)
    return Registered(environment, domains)


class Registered(GymnasiumDomains):
    """Environments that `gymnasium.make` makes from an id and each domain's arguments."""

    def __init__(self, environment: str, domains: Mapping[str, Mapping[str, Any]], **options: Any):
        self.environment, self.domains = environment, domains
        make = functools.partial(functools.partial, gymnasium.make, environment)
        try:
            super().__init__({name: make(**own) for name, own in domains.items()}, **options)
        except (gymnasium.error.Error, TypeError, ModuleNotFoundError) as error:
            raise UserError(f"Could not make {environment}: {error}") from error

    def describe(self) -> dict[str, Any]:
        return {"environment": self.environment, "domains": self.domains}
