"""Playing an exported policy in Gymnasium's own environments."""

import functools
from collections.abc import Mapping
from typing import Any

import gymnasium
import tensorflow as tf

from mldg_tf import rl
from mldg_tf.errors import UserError, check_choice
from mldg_tf.pipeline import metrics
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.spaces import Actions
from mldg_tf.serving.exported import Exported
from mldg_tf.study.policies import EPISODES

_PHYSICS = {kind.__name__: kind for kind in (rl.CartPole, rl.MountainCar)}


def evaluate_policy(
    model: Exported,
    target: str | None = None,
    environment: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes: int = EPISODES,
    seed: int | None = None,
) -> dict[str, Any]:
    """Scores a policy. By default it plays the domains that its export lists.

    Args:
        model: The export.
        target: One of those domains.
        environment: For a policy, a Gymnasium id to play, such as Pendulum-v1.
        parameters: For a policy, name=number arguments of that id or of its built-in physics.
        episodes: For a policy, how many episodes each domain gets. By default 20.
        seed: For a policy, fixes the starts. By default they are those of its experiment.
    """
    about = model.description
    domains = _domains(about, target, environment, dict(parameters or {}))
    needed = (tuple(about["input_shape"]), Actions.from_config(about["actions"]))
    if (found := (domains.observation_shape, domains.actions)) != needed:
        raise UserError(f"The policy's observations and actions are {needed}. Received: {found}")
    serve = model.signatures["serving_default"]
    seed = about.get("seed", 0) if seed is None else seed
    targets = rl.play(
        lambda seen: serve(observations=tf.constant(seen))["action"], domains, episodes, seed
    )
    for name, entry in targets.items():
        known = "source" if name in about["sources"] else "held-out"
        entry["role"] = "given" if environment or parameters else known
    config = {"model": str(model.path), "episodes": episodes, "seed": seed}
    return {"config": config, "metric": "return", **metrics.summary(targets, "return"), "notes": []}


def _domains(
    about: dict[str, Any], target: str | None, environment: str | None, parameters: dict[str, Any]
) -> Environments:
    if target is not None and (environment or parameters):
        raise UserError("Give `target`, or else `environment` and `parameters`.")
    name = ",".join(filter(None, [environment, *(f"{k}={v}" for k, v in parameters.items())]))
    if environment is not None:
        try:
            return rl.GymnasiumDomains(
                {name: functools.partial(gymnasium.make, environment, **parameters)},
                sort_keys=about["format"] > 1,
            )
        except (gymnasium.error.Error, TypeError, ModuleNotFoundError) as error:
            raise UserError(f"Could not make {environment}: {error}") from error
    if "physics" not in about:
        raise UserError(
            "This policy trained in your own environments. Name one with `environment`."
        )
    domains = _PHYSICS[about["physics"]](
        {name: parameters} if parameters else about["domains"], about["max_steps"]
    )
    if target is None:
        return domains
    check_choice("`target`", target, domains.names)
    return domains.subset([target])
