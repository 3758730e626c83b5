"""Playing an exported policy in Gymnasium's own environments."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from mldg_tf import rl
from mldg_tf.errors import UserError, check_choice
from mldg_tf.pipeline import metrics
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.families import PHYSICS, Registered
from mldg_tf.rl.spaces import Actions
from mldg_tf.serving.exported import Exported
from mldg_tf.study.policies import EPISODES


def evaluate_policy(
    model: Exported,
    target: str | None = None,
    environment: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    episodes: int | None = None,
    seed: int | None = None,
) -> dict[str, Any]:
    """Scores a policy. By default it plays the domains that its export lists.

    Args:
        model: The export.
        target: One of those domains.
        environment: For a policy, a Gymnasium id to play, such as Pendulum-v1.
        parameters: For a policy, name=number arguments of that id or of its built-in physics.
        episodes: For a policy, how many episodes each domain gets. By default as in training.
        seed: For a policy, fixes the starts. By default they are those of its experiment.
    """
    about = model.description
    domains = _domains(about, target, environment, dict(parameters or {}))
    needed = (tuple(about["input_shape"]), Actions.from_config(about["actions"]))
    if (found := (domains.observation_shape, domains.actions)) != needed:
        raise UserError(f"The policy's observations and actions are {needed}. Received: {found}")
    serve = model.signatures["serving_default"]
    seed = about.get("seed", 0) if seed is None else seed
    episodes = about.get("episodes", EPISODES) if episodes is None else episodes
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
        return Registered(environment, {name: parameters}, sort_keys=about["format"] > 1)
    # An id of the form module:name imports that module, which a file must not be able to ask for.
    if "domains" not in about or ":" in about.get("environment", ""):
        raise UserError(
            "This policy trained in your own environments. Name one with `environment`."
        )
    listed = {name: parameters} if parameters else about["domains"]
    domains: Environments = (
        PHYSICS[about["physics"]](listed, about["max_steps"])
        if "physics" in about
        else Registered(about["environment"], listed)
    )
    if target is None:
        return domains
    check_choice("`target`", target, domains.names)
    return domains.subset([target])
