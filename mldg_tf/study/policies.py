"""Running one job in environments: train in the sources, and only then play the held-out ones."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from mldg_tf import rl, seeds
from mldg_tf.callbacks import WeightAveraging
from mldg_tf.errors import UserError, check_at_least
from mldg_tf.learners import ladder
from mldg_tf.learners.base import Learner
from mldg_tf.learners.checkpoints import KeepBest, Scores
from mldg_tf.learners.methods import Method
from mldg_tf.networks import identity
from mldg_tf.pipeline.starts.base import CHECKPOINTS
from mldg_tf.rl import adapting
from mldg_tf.rl.algorithm import Algorithm
from mldg_tf.study.records import Job, Outcome, Record, Runs

EPISODES = 20  # For each score of a domain.
ADAPTING_EPISODES = 4
_LONGEST_GRADIENT = 0.5  # Of PPO.

Weights = Sequence[np.ndarray]


@dataclasses.dataclass(frozen=True)
class PolicyRecipe:
    """How every method trains: the same network, algorithm and number of environment steps."""

    algorithm: Algorithm
    hidden: tuple[int, ...]
    steps: int
    episodes_per_domain: int
    learning_rate: float
    activation: str = "relu"
    scored_episodes: int = EPISODES
    # The same for all methods, or one with a longer inner step would seem to adapt better.
    adapting_step: float = 0.25

    def __post_init__(self) -> None:
        check_at_least(2, episodes_per_domain=self.episodes_per_domain)
        if self.steps < 1 or self.steps % CHECKPOINTS:
            raise UserError(f"`steps` must be a multiple of {CHECKPOINTS}. Received: {self.steps}")

    def as_dict(self) -> dict[str, Any]:
        return {
            **dataclasses.asdict(self),
            "algorithm": {"name": type(self.algorithm).__name__, **self.algorithm.get_config()},
        }

    def optimizer(self) -> keras.Optimizer:
        clips = isinstance(self.algorithm, rl.PPO)
        return keras.optimizers.Adam(
            self.learning_rate, global_clipnorm=_LONGEST_GRADIENT if clips else None
        )


class PolicyRunner(Runs):
    """Runs jobs on one family of domains, compiling each method once."""

    metric = "return"

    def __init__(self, domains: rl.Environments, recipe: PolicyRecipe):
        self.domains, self.recipe, self.is_light = domains, recipe, domains.in_tensorflow
        self._described = domains.describe() or identity.described(domains.factories)
        self._agents: dict[Any, Any] = {}
        self._averaging: dict[int, WeightAveraging] = {}

    def source_names(self, held_out: Sequence[str]) -> list[str]:
        return [name for name in self.domains.names if name not in held_out]

    def default_settings(self, method: Learner) -> dict[str, float]:
        return method.default_settings(self.recipe.learning_rate)

    def identity(self, job: Job) -> Any:
        return [self._described, self.domains.max_steps, self.recipe.as_dict(), job.describe()]

    def search_groups(self, method: Learner, held_out: Sequence[str]) -> list[tuple[str, ...]]:
        """Runs are long, so one group is withheld: every third source."""
        sources = self.source_names(held_out)
        return [tuple(sources[1::3])] if len(sources) > 2 else []

    def run(self, job: Job) -> Outcome:
        """Adds the `weights`, and held-out scores: `early`, `area`, `by_checkpoint`, `adapted`.

        A withheld source scores its mean over the checkpoints, so that learning sooner counts.
        """
        agent, best, checkpoints = self._train(job)
        curve = [{key: point[key] for key in ("step", "validation")} for point in best.curve]
        weights = agent.network.get_weights()
        if job.withheld:
            scores = [self._scores(agent, w, job.withheld, job.seed) for w in checkpoints[1:]]
            return Outcome(Record(_mean(scores), curve, best.step))
        record = Record(best.scores, curve, best.step)
        more = {"weights": [w.tolist() for w in weights]}
        if not job.held_out:
            return Outcome(record, more=more)
        held_out, episodes = self.domains.subset(job.held_out), self.recipe.scored_episodes
        targets = rl.play(agent.policy(held_out.actions), held_out, episodes, job.seed)
        adapted = {name: self._adapted(agent, name, job.seed) for name in targets}
        scores = [self._scores(agent, w, job.held_out, job.seed) for w in checkpoints]
        by_checkpoint = {name: [each[name]["score"] for each in scores] for name in targets}
        return Outcome(
            record,
            targets,
            more=more
            | {"early": scores[1], "area": _mean(scores[1:]), "adapted": adapted}
            | {"by_checkpoint": by_checkpoint},
        )

    def _train(self, job: Job) -> tuple[Any, KeepBest, list[Weights]]:
        """Also returns the network's weights at the start and at each checkpoint."""
        names = self.source_names([*job.held_out, *job.withheld])
        agent, sources = self._agent(job.method, job.lane, names), self.domains.subset(names)
        with seeds.initializers(job.seed):
            checkpoints = [self._network(names).get_weights()]
        agent.restart(job.seed, checkpoints[0])
        settings = dict(job.settings)
        if share := settings.pop(ladder.SHARE, 0):
            in_batch = agent.make_episodes(sources, 2, None).domains_per_batch
            agent.num_meta_test = max(1, int(share * in_batch))
        agent.use_settings(settings)
        best = KeepBest(lambda: self._scores(agent, None, names, job.seed), self.metric)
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
        return agent, best, checkpoints

    def _scores(
        self, agent: Any, weights: Weights | None, names: Sequence[str], seed: int
    ) -> Scores:
        if weights is not None:
            agent.network.set_weights(weights)
        episodes = self.recipe.scored_episodes
        returns = agent.evaluate(self.domains.subset(names), episodes, seed)
        return {name: {"score": returns[f"return/{name}"], "examples": episodes} for name in names}

    def _adapted(self, agent: Any, name: str, seed: int) -> dict[str, Any]:
        """Returns a domain's score after the inner step, and `before` it on the same starts."""
        weights = agent.network.get_weights()
        moved = adapting.adapted_weights(
            agent, self.domains.subset([name]), ADAPTING_EPISODES, self.recipe.adapting_step
        )
        after, before = (self._scores(agent, w, [name], seed)[name] for w in (moved, weights))
        return {**after, "before": before["score"]}

    def trained(self, method: Learner, weights: Sequence[Any], sources: Sequence[str]) -> Any:
        """Returns the method's agent with these network weights."""
        agent = self._agent(method, 0, sources)
        agent.network.set_weights([np.asarray(w, np.float32) for w in weights])
        return agent

    def _network(self, sources: Sequence[str]) -> keras.Model:
        network = self.domains.subset(sources).network(self.recipe.hidden, self.recipe.activation)
        return self.recipe.algorithm.prepared(network)

    def _agent(self, method: Learner, lane: int, sources: Sequence[str]) -> Any:
        assert isinstance(method, Method)
        bounds = repr(self.domains.subset(sources).observation_space)  # They scale the inputs.
        if (key := (method.key, lane, len(sources), bounds)) not in self._agents:
            self._agents[key] = method.build(
                self._network(sources), algorithm=self.recipe.algorithm
            )
            self._agents[key].compile(self.recipe.optimizer())
            self._agents[key].remember(self.domains)  # A resumed study exports without training.
        return self._agents[key]


def _mean(checkpoints: Sequence[Scores]) -> Scores:
    return {
        name: {**entry, "score": float(np.mean([each[name]["score"] for each in checkpoints]))}
        for name, entry in checkpoints[0].items()
    }
