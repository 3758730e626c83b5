"""Running one job in environments: train in the sources, and only then play the held-out ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from mldg_tf import rl, seeds
from mldg_tf.callbacks import WeightAveraging
from mldg_tf.errors import UserError
from mldg_tf.learners.base import Learner
from mldg_tf.learners.checkpoints import KeepBest, Scores
from mldg_tf.learners.methods import Method
from mldg_tf.pipeline.starts.base import CHECKPOINTS
from mldg_tf.rl.algorithm import Algorithm
from mldg_tf.rl.physics import Physics
from mldg_tf.study.records import Job, Outcome, Record, Runs

EPISODES = 20  # For each score of a domain.


@dataclasses.dataclass(frozen=True)
class PolicyRecipe:
    """How every method trains: the same network, algorithm and number of environment steps."""

    algorithm: Algorithm
    hidden: tuple[int, ...]
    steps: int
    episodes_per_domain: int
    learning_rate: float

    def __post_init__(self) -> None:
        if self.steps < 1 or self.steps % CHECKPOINTS:
            raise UserError(f"`steps` must be a multiple of {CHECKPOINTS}. Received: {self.steps}")

    def as_dict(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self),
            "algorithm": {"name": type(self.algorithm).__name__, **self.algorithm.get_config()},
        }


class PolicyRunner(Runs):
    """Runs jobs on one family of domains, compiling each method once."""

    metric = "return"
    is_light = True

    def __init__(self, domains: Physics, recipe: PolicyRecipe):
        self.domains, self.recipe = domains, recipe
        self._agents: dict[Any, Any] = {}
        self._averaging: dict[int, WeightAveraging] = {}

    def source_names(self, held_out: Sequence[str]) -> list[str]:
        return [name for name in self.domains.names if name not in held_out]

    def default_settings(self, method: Learner) -> dict[str, float]:
        return method.default_settings(self.recipe.learning_rate)

    def identity(self, job: Job) -> Any:
        return [self.domains.describe(), self.recipe.as_dict(), job.describe()]

    def run(self, job: Job) -> Outcome:
        """The outcome adds `early`, the held-out scores at the first checkpoint, and `weights`."""
        agent = self._agent(job.method, job.lane)
        sources = self.domains.subset(self.source_names(job.held_out))
        with seeds.initializers(job.seed):
            agent.restart(job.seed, sources.network(self.recipe.hidden).get_weights())
        agent.use_settings(job.settings)

        def score() -> Scores:
            returns = agent.evaluate(sources, EPISODES, job.seed)
            return {
                n: {"score": returns[f"return/{n}"], "examples": EPISODES} for n in sources.names
            }

        best, checkpoints = KeepBest(score, self.metric), []
        remember = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda epoch, logs: checkpoints.append(agent.network.get_weights())
        )
        agent.fit(
            sources,
            epochs=CHECKPOINTS,
            steps_per_epoch=self.recipe.steps // CHECKPOINTS,
            episodes_per_domain=self.recipe.episodes_per_domain,
            callbacks=[self._averaging.setdefault(id(agent), WeightAveraging(0.5)), best, remember],
            verbose=0,
        )
        weights, held_out = agent.network.get_weights(), self.domains.subset(job.held_out)
        early, targets = (
            rl.play(
                self.trained(job.method, w, job.lane).policy(held_out.actions),
                held_out,
                EPISODES,
                job.seed,
            )
            for w in (checkpoints[0], weights)
        )
        more = {"early": early, "weights": [w.tolist() for w in weights]}
        return Outcome(Record(best.scores, best.curve, best.step), targets, more=more)

    def trained(self, method: Learner, weights: Sequence[Any], lane: int = 0) -> Any:
        """Returns the method's agent with these network weights."""
        agent = self._agent(method, lane)
        agent.network.set_weights([np.asarray(w, np.float32) for w in weights])
        return agent

    def _agent(self, method: Learner, lane: int) -> Any:
        assert isinstance(method, Method)
        key = method.key, lane
        if key not in self._agents:
            network = self.domains.network(self.recipe.hidden)
            self._agents[key] = method.build(network, algorithm=self.recipe.algorithm)
            self._agents[key].compile(keras.optimizers.Adam())
            self._agents[key].remember(self.domains)  # A resumed study exports without training.
        return self._agents[key]
