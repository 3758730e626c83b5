"""The Keras base class of agents: training by playing in environments."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import seeds
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import check_at_least, check_choice
from mldg_tf.meta.objectives import get_objective
from mldg_tf.models.stepped import Fit
from mldg_tf.rl import adapting, playing
from mldg_tf.rl.actor import Actor, Domains
from mldg_tf.rl.algorithm import Algorithm, Chooser
from mldg_tf.rl.environments import Environments, Factory
from mldg_tf.rl.episodes import DomainBatches, EpisodeLoss
from mldg_tf.rl.ppo import PPO, Critic, Experience
from mldg_tf.rl.q_learning import QLearning
from mldg_tf.rl.reinforce import Reinforce
from mldg_tf.rl.rollout import Rollout, roll_out
from mldg_tf.rl.scaling import RunningScale

_ALGORITHMS = {"ppo": PPO, "reinforce": Reinforce, "q_learning": QLearning}
_STEPS_PER_CALL = 10
_SHUFFLING = 4  # The random stream after those of the two roles' rollouts.


def as_algorithm(given: str | Algorithm) -> Algorithm:
    if isinstance(given, Algorithm):
        return given
    check_choice("`algorithm`", given, _ALGORITHMS)
    return _ALGORITHMS[given]()


class Agent(Actor):
    """Trains `network`, from observations to action scores, by playing in the source domains.

    Args:
        network: For discrete actions it gives logits or values. For a box it gives the means and
            then the raw deviations. `environments.network()` builds one.
        algorithm: "ppo", "reinforce" or "q_learning", or else a `PPO`, `Reinforce` or `QLearning`
            with its settings.
        seed: Fixes the splits, the starts and the exploration.
    """

    def __init__(
        self,
        network: keras.Model,
        *,
        algorithm: str | Algorithm = "reinforce",
        trained_in: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ):
        algorithm = as_algorithm(algorithm)
        network = algorithm.prepared(network) if isinstance(network, keras.Model) else network
        super().__init__(network, trained_in=trained_in, **kwargs)
        self.algorithm = algorithm
        self.return_mean = keras.metrics.Mean(name="return")
        if isinstance(algorithm, PPO):
            self.learned = keras.Layer()  # A built model takes no new layer, but this one does.
        if trained_in:
            self._add_critic(trained_in["input_shape"])

    def _add_critic(self, shape: tuple[int, ...]) -> None:
        if isinstance(self.algorithm, PPO) and self.critic is None:
            self.learned.critic = self._new_critic(shape, self.seed)

    @property
    def critic(self) -> Any:
        """PPO's value function, once the observations' shape is known."""
        return getattr(getattr(self, "learned", None), "critic", None)

    def _new_critic(self, shape: tuple[int, ...], seed: int) -> Critic:
        with seeds.initializers(seeds.derive(seed, "critic")):
            return Critic(shape, dtype=self.dtype_policy)

    def restart(self, seed: int, weights: Sequence[np.ndarray]) -> None:
        super().restart(seed, weights)
        if self.critic is not None:
            self.critic.set_weights(self._new_critic(self.critic.shape, seed).get_weights())

    def get_config(self) -> dict[str, Any]:
        algorithm = keras.saving.serialize_keras_object(self.algorithm)
        return {**super().get_config(), "algorithm": algorithm}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        algorithm = keras.saving.deserialize_keras_object(config["algorithm"])
        return super().from_config({**config, "algorithm": algorithm})

    def fit(
        self,
        environments: Domains,
        epochs: int = 1,
        steps_per_epoch: int = 50,
        episodes_per_domain: int = 16,
        domains_per_batch: int | None = None,
        validation_data: Domains | None = None,
        callbacks: Any = None,
        initial_epoch: int = 0,
        verbose: int | str = "auto",
    ) -> keras.callbacks.History:
        """Trains on these domains. The logged `return` is that of exploring, at theta.

        Args:
            environments: Built-in physics, `GymnasiumDomains`, or a dict of factories.
            episodes_per_domain: The episodes that run side by side in each domain. In every
                step, each of these slots plays for as long as the time limit.
            domains_per_batch: By default all of them, up to 16.
            validation_data: Domains to score after each epoch, without exploring. It logs
                `val_return`, `val_worst_return` and `val_return/<domain>`.

        The other arguments are those of Keras.
        """
        # The baseline of REINFORCE compares a domain's episodes with each other.
        check_at_least(2, episodes_per_domain=episodes_per_domain)
        self.before_fit(callbacks)
        sources = playing.as_environments(environments)
        validation = None if validation_data is None else playing.as_environments(validation_data)
        self.remember(sources)

        def validate(epoch: int, _: Any) -> dict[str, float]:
            scores = {} if validation is None else self.evaluate(validation)
            return {f"val_{name}": score for name, score in scores.items()}

        try:
            return self.run_epochs(
                Fit(self.make_episodes(sources, episodes_per_domain, domains_per_batch)),
                epochs=epochs,
                steps_per_epoch=steps_per_epoch,
                initial_epoch=initial_epoch,
                callbacks=callbacks,
                verbose=verbose,
                validate=validate,
            )
        finally:
            sources.raise_failure()

    def check_fits(self, domains: Environments) -> None:
        self.algorithm.check(domains.actions)
        super().check_fits(domains)

    def remember(self, sources: Environments) -> None:
        super().remember(sources)
        self._add_critic(sources.observation_shape)

    def make_episodes(
        self, sources: Environments, each: int, domains_per_batch: int | None
    ) -> DomainBatches:
        return DomainBatches(sources, each, domains_per_batch)

    def learn(
        self, update: Callable[[Any], dict[str, tf.Tensor]], data: Any
    ) -> dict[str, tf.Tensor]:
        """Takes a step's updates: one, or with PPO one for each minibatch of what it gathers."""
        if not isinstance(algorithm := self.algorithm, PPO):
            return update(data)
        experience = self.gather(data)
        self.critic.worth.update(tf.reshape(experience.returns, [-1]))

        def in_epochs(data: Any, experience: Experience, seed: tf.Tensor) -> None:
            algorithm.in_epochs(lambda part: update({**data, "experience": part}), experience, seed)

        # Gymnasium keeps XLA from the whole step, but not from this part.
        if not (self.jit_compile or self.run_eagerly) and self.compiled_as.xla == "auto":
            in_epochs = tf.function(in_epochs, jit_compile=super().prefers_xla(), autograph=False)
        in_epochs(data, experience, self.noise_seed(_SHUFFLING))
        # Only now, so that the first minibatch met the very policy that played.
        seen = tf.reshape(experience.observations, [-1, *self.critic.shape])
        first = [a for a in self.network.layers if not isinstance(a, keras.layers.InputLayer)][:1]
        for layer in [self.critic.seen, *(a for a in first if isinstance(a, RunningScale))]:
            layer.update(seen)
        return self.get_metrics_result()

    def gather(self, data: Any) -> Experience:
        """Plays a batch's domains for PPO."""
        loss = EpisodeLoss(self, data, self.network.trainable_weights)
        experience = loss.gather([tf.identity(v.value) for v in self.network.trainable_weights])
        loss.commit()
        return experience

    def adapt(
        self, environment: Domains | Factory, episodes: int = 4, alpha: float | None = None
    ) -> Agent:
        """Returns a new agent, whose policy has taken the inner step on episodes of a new domain.

        Args:
            environment: One domain, or a function that makes its `gymnasium.Env`.
            episodes: How many slots play, each for as long as the time limit.
            alpha: The size of the step. By default MLDG's own, and 0.05 for the other agents.
        """
        domain = playing.as_environments(
            {"new": environment} if callable(environment) else environment
        )
        weights = adapting.adapted_weights(self, domain, episodes, alpha)
        adapted = type(self).from_config(self.get_config())
        adapted.set_weights(self.get_weights())
        adapted.network.set_weights(weights)
        return adapted

    def inner_step(self) -> tuple[list[keras.Variable], float, int]:
        """Returns the variables that `adapt` moves, and the size and number of its steps."""
        return self.network.trainable_weights, get_objective("vanilla").alpha, 1

    def meta_losses(
        self, batch: Any, variables: Sequence[keras.Variable], num_meta_test: int = 1
    ) -> tuple[EpisodeLoss, EpisodeLoss]:
        """Returns F and G: the losses from playing a batch's first domains, and its last."""
        return (
            EpisodeLoss(self, map_arrays(lambda a: a[:-num_meta_test], batch), variables),
            EpisodeLoss(self, map_arrays(lambda a: a[-num_meta_test:], batch), variables, role=1),
        )

    def at(
        self, mapping: Sequence[tuple[keras.Variable, tf.Tensor]]
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns the network as it would be with these values for its variables."""

        def network(observations: tf.Tensor) -> tf.Tensor:
            with keras.StatelessScope(mapping):
                return tf.cast(self.network(observations), self.variable_dtype)

        return network

    def explore(
        self, network: Callable[[tf.Tensor], tf.Tensor], domains: Any, role: int
    ) -> Rollout:
        """Plays this step's training episodes in some of the batch's domains."""
        sources, each = self.episodes.environments, self.episodes.per_domain
        repeat = self.algorithm.action_repeat
        steps = math.ceil(sources.max_steps / repeat)
        shape = (steps, domains["domain"].shape[0] * each)
        choose: Chooser = self.algorithm.explorer(
            sources.actions, shape, self.noise_seed(2 * role), self.clock.value[1]
        )
        started = sources.start(domains, each, steps, repeat, self.noise_seed(2 * role + 1))
        return roll_out(
            started, lambda seen, index: choose(network(seen), index), sources.actions, steps
        )

    def prefers_xla(self) -> bool:
        return super().prefers_xla() and (
            self.episodes is None or self.episodes.environments.in_tensorflow
        )

    def steps_to_group(self, sample: Any, callbacks: list[Any]) -> int:
        most = _STEPS_PER_CALL if self.episodes.environments.in_tensorflow else 1
        return min(most, super().steps_to_group(sample, callbacks))
