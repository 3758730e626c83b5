"""Any Gymnasium environments, stepped through the vector API from inside the training step."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from mldg_tf import seeds
from mldg_tf.errors import UserError
from mldg_tf.rl.environments import Environments, Factory, Outcome, Stepper


class VectorEnvs:
    """One vector environment over these domains, in which an episode that ends starts again."""

    def __init__(self, environments: Environments, names: Sequence[str], repeat: int = 1):
        def make(name: str) -> gymnasium.Env[Any, Any]:
            env = gymnasium.wrappers.TimeLimit(environments.make(name), environments.max_steps)
            return env if repeat == 1 else gymnasium.wrappers.RepeatAction(env, repeat)

        self._names = np.array(names)
        self._envs = gymnasium.vector.SyncVectorEnv(
            [functools.partial(make, name) for name in names],
            autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
            observation_mode="different",
        )

    def reset(self, episode_seeds: Sequence[int]) -> np.ndarray:
        return np.asarray(self._envs.reset(seed=list(episode_seeds))[0], np.float32)

    def step(self, actions: np.ndarray) -> Outcome:
        observation, reward, terminated, truncated, info = self._envs.step(self._within(actions))
        ended, observation = terminated | truncated, observation.astype(np.float32)
        reached = observation.copy()
        if ended.any():
            reached[ended] = np.stack(info["final_obs"][ended])
        for what, values in (("reward", reward), ("observation", reached)):
            if (wrong := ~np.isfinite(values).reshape(len(values), -1).all(axis=1)).any():
                name = str(self._names[wrong][0])
                raise UserError(f"Environment {name!r} gave a NaN or infinite {what}.")
        return Outcome(observation, reached, reward.astype(np.float32), terminated, ended)

    def _within(self, actions: np.ndarray) -> np.ndarray:
        """Gives a Box's actions its own type. Rounding must not take them out of it."""
        if not isinstance(space := self._envs.single_action_space, gymnasium.spaces.Box):
            return actions
        actions = np.rint(actions) if np.issubdtype(space.dtype or float, np.integer) else actions
        return np.clip(actions.astype(space.dtype), space.low, space.high)

    def close(self) -> None:
        self._envs.close()


class GymnasiumDomains(Environments):
    """Gymnasium environments, one factory for each domain. They run outside XLA.

    Args:
        factories: For each domain's name, a function that makes a new `gymnasium.Env`.
        max_steps: The time limit of an episode. By default the environments' own.
        sort_keys: Whether a Dict observation is flattened in the sorted order of its keys, or
            else in the environment's own.
    """

    in_tensorflow = False

    def __init__(
        self, factories: Mapping[Any, Factory], max_steps: int | None = None, sort_keys: bool = True
    ):
        super().__init__(factories, max_steps, sort_keys)
        self._pool: dict[Any, VectorEnvs] = {}
        self._subsets: dict[tuple[str, ...], GymnasiumDomains] = {}
        self._failure: Exception | None = None

    @property
    def program(self) -> Hashable:
        return self

    def subset(self, names: Sequence[str]) -> GymnasiumDomains:
        # The same object each time, so that a step that is compiled for it is used again.
        if (key := tuple(names)) not in self._subsets:
            factories = {name: self.factories[name] for name in names}
            self._subsets[key] = GymnasiumDomains(factories, self.max_steps, self._sort_keys)
        return self._subsets[key]

    def start(
        self, domains: Mapping[str, tf.Tensor], each: int, steps: int, repeat: int, seed: tf.Tensor
    ) -> tuple[Any, tf.Tensor, Stepper]:
        running: list[VectorEnvs] = []
        count = domains["domain"].shape[0] * each

        def reset(ids: np.ndarray, key: np.ndarray) -> np.ndarray:
            running.clear()
            for slot, domain in enumerate(ids):
                # TensorFlow runs one step's Python calls in order, so rollouts can share a pool.
                place = (domain, np.sum(ids[:slot] == domain), each, repeat)
                if place not in self._pool:
                    self._pool[place] = VectorEnvs(self, [self.names[domain]] * each, repeat)
                running.append(self._pool[place])
            starts = (seeds.mix(key[0], key[1], np.arange(count)) >> np.uint64(33)).reshape(
                -1, each
            )
            return np.concatenate(
                [e.reset(s.tolist()) for e, s in zip(running, starts, strict=True)]
            )

        def step(actions: np.ndarray) -> list[np.ndarray]:
            parts = zip(running, np.split(actions, len(running)), strict=True)
            return list(map(np.concatenate, zip(*(e.step(a) for e, a in parts), strict=True)))

        seen = tf.TensorSpec([count, *self.observation_shape])
        specs = [seen, seen, tf.TensorSpec([count]), *[tf.TensorSpec([count], tf.bool)] * 2]
        (first,) = self._in_python(reset, [domains["domain"], seed], [seen])
        return (
            (),
            first,
            lambda state, actions, _: (state, Outcome(*self._in_python(step, [actions], specs))),
        )

    def _in_python(
        self, function: Callable[..., Any], inputs: list[tf.Tensor], specs: list[tf.TensorSpec]
    ) -> list[tf.Tensor]:
        def remembering(*arrays: np.ndarray) -> Any:
            try:
                return function(*arrays)
            except Exception as error:  # TensorFlow would bury it in an error of its own.
                self._failure = error
                raise

        outputs = tf.numpy_function(remembering, inputs, [spec.dtype for spec in specs])
        pairs = zip(tf.nest.flatten(outputs), specs, strict=True)
        return [tf.ensure_shape(output, spec.shape) for output, spec in pairs]

    def raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure from None

    def close(self) -> None:
        """Closes the environments that training made."""
        for subset in self._subsets.values():
            subset.close()
        while self._pool:
            self._pool.popitem()[1].close()
