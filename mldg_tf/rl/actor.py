"""The half of an agent that uses a trained policy: acting, scoring and exporting."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.errors import UserError
from mldg_tf.models.stepped import SteppedModel
from mldg_tf.networks import saving
from mldg_tf.rl import playing
from mldg_tf.rl.environments import Environments, Factory
from mldg_tf.rl.rollout import roll_out
from mldg_tf.rl.spaces import Actions

Domains = Environments | Mapping[Any, Factory]


class Actor(SteppedModel):
    """`trained_in` describes the sources' spaces. Only loading passes it."""

    def __init__(
        self, network: keras.Model, *, trained_in: Mapping[str, Any] | None, **kwargs: Any
    ):
        super().__init__(network, **kwargs)
        self._memory = _Memory(dict(trained_in) if trained_in else None)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "trained_in": self._memory.trained_in}

    def evaluate(
        self, environments: Domains, episodes: int = 20, seed: int = 0
    ) -> dict[str, float]:
        """Plays without exploring. Returns `return`, `worst_return` and `return/<domain>`."""
        domains = playing.as_environments(environments)
        self.check_fits(domains)
        if domains.in_tensorflow:
            returns = self._compiled_play(domains, episodes)(domains.parameters, [seed, 0]).numpy()
        else:
            played = playing.play(self.policy(domains.actions), domains, episodes, seed)
            returns = np.array([entry["score"] for entry in played.values()])
        by_domain = {f"return/{n}": float(r) for n, r in zip(domains.names, returns, strict=True)}
        return {"return": float(returns.mean()), "worst_return": float(returns.min()), **by_domain}

    def act(self, observations: Any) -> np.ndarray:
        """Maps a batch of observations to the actions that the trained policy takes."""
        first = observations[0] if isinstance(observations, list | tuple) else observations
        if isinstance(first, Mapping):
            raise UserError(
                "`act` takes a batch of flat observations. For a Dict space, take them from "
                "`GymnasiumDomains(...).make(name)`, which flattens them as training did."
            )
        return self.policy(self._memory.actions())(tf.cast(observations, tf.float32)).numpy()

    def policy(self, actions: Actions) -> Any:
        """Returns a traced function from a batch of observations to actions."""

        def choose(observations: tf.Tensor) -> tf.Tensor:
            return actions.for_environment(actions.best(self.network(observations)))

        spec = tf.TensorSpec(self._memory.observation_shape(), name="observations")
        return self.traced(
            actions, lambda: tf.function(choose, autograph=False).get_concrete_function(spec)
        )

    def export(self, filepath: Any, **description: Any) -> None:  # type: ignore[override]
        """Writes a SavedModel whose default signature maps `observations` to `action`.

        It replaces an earlier export, and refuses a folder that holds anything else.
        """
        saving.check_replaceable(path := Path(filepath).expanduser())
        policy = self.policy(self._memory.actions())
        (spec,), _ = policy.structured_input_signature
        signature = tf.function(
            lambda observations: {"action": policy(observations)}, autograph=False
        )
        about = {"inputs": "observations", **(self._memory.trained_in or {}), **description}
        signatures = {"serving_default": signature.get_concrete_function(spec)}
        saving.save(self.network, signatures, about, path)

    def remember(self, sources: Environments) -> None:
        """Notes the spaces and the sources, which `act` and `export` need. `fit` does this."""
        self.check_fits(sources)
        self._memory.trained_in = {
            "actions": dataclasses.asdict(sources.actions),
            "input_shape": sources.observation_shape,
            "sources": sources.names,
            **sources.describe(),
        }

    def traced(self, key: Hashable, trace: Callable[[], Any]) -> Any:
        """Returns the program that is kept under a key, tracing it the first time."""
        if key not in self._memory.programs:
            self._memory.programs[key] = trace()
        return self._memory.programs[key]

    def check_fits(self, domains: Environments) -> None:
        shape, needed = domains.observation_shape, domains.actions.outputs
        try:
            found = tuple(self(tf.zeros([1, *shape])).shape[1:])
        except ValueError as error:
            raise UserError(f"The network cannot take observations of shape {shape}.") from error
        if found != (needed,):
            raise UserError(
                f"These actions need a network with {needed} outputs. Received: shape {found}"
            )
        self._memory.shape = shape

    def _compiled_play(self, domains: Environments, episodes: int) -> Any:
        def mean_returns(parameters: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            steps, actions = domains.max_steps, domains.actions
            started = domains.start({"parameters": parameters}, episodes, steps, 1, seed)
            rollout = roll_out(
                started, lambda seen, _: actions.best(self.network(seen)), actions, steps
            )
            return tf.reduce_mean(tf.reshape(rollout.first_returns(), [-1, episodes]), axis=1)

        key = (domains.program, len(domains.names), episodes)
        specs = tf.TensorSpec(domains.parameters.shape), tf.TensorSpec([2], tf.int32)
        function = tf.function(
            mean_returns, jit_compile=SteppedModel.prefers_xla(self), autograph=False
        )
        return self.traced(key, lambda: function.get_concrete_function(*specs))


@dataclasses.dataclass(eq=False)
class _Memory:
    """What an agent knows of its environments, out of the sight of Keras's tracking."""

    trained_in: dict[str, Any] | None
    shape: tuple[int, ...] | None = None
    programs: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def actions(self) -> Actions:
        if self.trained_in is None:
            raise UserError("The agent knows its actions only after `fit`.")
        return Actions.from_config(self.trained_in["actions"])

    def observation_shape(self) -> tuple[int | None, ...]:
        return None, *(self.shape or (self.trained_in or {})["input_shape"])
