"""`auto`: candidates are tried by holding sources out, and the best are blended."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np

from mldg_tf.data.batching.examples import chunked
from mldg_tf.errors import UserError, check_choice
from mldg_tf.learners import blending, ladder, series
from mldg_tf.learners.base import Context, Learner, Settings
from mldg_tf.learners.methods import Method
from mldg_tf.learners.prepared import InSmallBatches, Prepared
from mldg_tf.learners.stock.linear import Constant, Discriminant, Linear
from mldg_tf.learners.stock.trees import Boosting, Forest
from mldg_tf.models.erm import ERM
from mldg_tf.models.mldg import MLDG
from mldg_tf.networks.fitted import Logarithm
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources, scores_on
from mldg_tf.pipeline.trained import Fitted

# Of different families, and seldom far from the best.
_PRIOR = ("linear-strong", "linear-ranks", "forest", "boosting-shallow", "erm-ranks-noise")
_MOST_BOOSTED_CLASSES, _SHORTEST_SERIES = 30, 16
_LEAST_FOR_NETWORKS = 50
_STRONG, _LEAST_FOR_STRONG_STEPS = ("mldg-strong", "mldg-stronger"), 8  # Sources.
_MOST_FOR_ESTIMATES = 100_000


def portfolio(sources: Sources, recipe: Recipe, settings: Settings) -> dict[str, Learner]:
    """Returns the candidates that suit these sources. `settings` are the networks'."""
    if "sentences" not in sources.views:
        return _candidates(sources, recipe, settings)
    alone = "" not in sources.views  # Then all that a candidate sees is an encoder's tame outputs.
    found = _candidates(dataclasses.replace(sources, tame=alone), recipe, settings)
    found |= {"linear-stronger": Linear({"penalty": 2000})}
    return {name: _on("sentences", learner) for name, learner in found.items()} | {
        "linear-words": _on("words", Linear()),
        "linear-both": Linear({"penalty": 200}),
    }


def _on(view: str, learner: Learner) -> Learner:
    return dataclasses.replace(
        learner if isinstance(learner, Prepared) else Prepared(learner), view=view
    )


def _candidates(sources: Sources, recipe: Recipe, settings: Settings) -> dict[str, Learner]:
    erm, mldg = Method(ERM, settings=settings), Method(MLDG, settings=settings)
    found: dict[str, Learner] = {
        blending.CONSTANT: Constant(),
        "linear": Linear(),
        "linear-strong": Linear({"penalty": 200}),
    }
    if is_series := len(sources.shape) == 2 and sources.shape[0] >= _SHORTEST_SERIES:
        found |= {
            f"{name}-{how}": Prepared(learner, ranks=True, describe=how)
            for how in series.BY_NAME
            for name, learner in {"linear": Linear(), "forest": Forest()}.items()
        }
    if is_series and sources.task.classes:
        found["discriminant-summary"] = Prepared(Discriminant(), ranks=True, describe="summary")
    if not sources.tame:  # Trees do poorly, and slowly, on pixels and on a trunk's features.
        found |= {
            "linear-ranks": Prepared(Linear({"penalty": 1000}), ranks=True),
            "forest": Forest(),
        }
    if not (sources.tame or is_series) and sources.task.outputs <= _MOST_BOOSTED_CLASSES:
        deep = Boosting(
            {"leaves": 48}, rounds=600, features=0.8, least_in_leaf=8, shrinkage=5, amounts=True
        )
        shallow = Boosting(
            {"leaves": 6}, rounds=300, features=0.3, least_in_leaf=10, shrinkage=5, bagging=False
        )
        found |= {
            "boosting": Boosting() if sources.task.classes else deep,
            "boosting-shallow": shallow,
            "boosting-random": Boosting(rounds=400, least_in_leaf=10, extra=True),
        }
    if len(sources.train) < _LEAST_FOR_NETWORKS:
        return found
    networks = {"erm": erm, "mldg": mldg}
    if len(sources.names) >= _LEAST_FOR_STRONG_STEPS:
        for name, rung in zip(_STRONG, ladder.BY_VARIANT["vanilla"][1:], strict=False):
            networks[name] = Method(MLDG, settings={**settings, **rung})
    if recipe.backbone == "cnn":
        return found | {name: InSmallBatches(network) for name, network in networks.items()}
    found |= {name: Prepared(network) for name, network in networks.items()}
    if sources.tame:
        return found | {"erm-noise": Prepared(erm, noise=0.4)}
    return found | {
        "erm-ranks-noise": Prepared(erm, ranks=True, noise=0.4),
        "erm-ranks-unit": Prepared(erm, ranks=True, unit=True),
    }


@dataclasses.dataclass(frozen=True)
class Auto(Learner):
    rehearses: ClassVar = True
    settings: Settings = dataclasses.field(default_factory=dict)
    most_examples: int | None = None

    @property
    def identity(self) -> Any:
        return ["auto", self.most_examples]

    def for_estimates(self) -> Self:
        return dataclasses.replace(self, most_examples=_MOST_FOR_ESTIMATES)

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        for name in self.settings:
            check_choice("A setting of auto", name, ["learning_rate"])
        return {"learning_rate": learning_rate, **self.settings}

    def check(self, recipe: Recipe, regression: bool, sources: Sequence[Sequence[str]]) -> None:
        if recipe.tune != "none" or recipe.network is not None or recipe.ensemble > 1:
            raise UserError(
                "method=auto blends models of its own. It takes no `tune`, `network` or `ensemble`."
            )

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        rehearsal, task, metric = context.rehearsal, sources.task, context.start.recipe.metric
        assert rehearsal is not None
        candidates = portfolio(sources, context.start.recipe, settings)
        truth, outputs = rehearsal.answers(candidates)
        if truth is None:  # No source can be held out, so only the prior is left.
            usual = [name for name in _PRIOR if name in candidates]
            mix = blending.Mix(
                dict.fromkeys(usual, 1 / len(usual)),
                dict.fromkeys(usual if task.classes else (), 1.0),
            )
        else:
            mix = blending.choose(truth, outputs, task, metric, _PRIOR)
        members = rehearsal.fit({name: candidates[name] for name in mix.weights})
        blend = Blend(members, mix, sources.shape)
        means: dict[str, float] = {}
        for name, found in {**outputs, "blend": mix.mixed(outputs)}.items() if truth else ():
            assert truth is not None
            if scores := scores_on(truth, np.asarray(task.answer(found)), task, metric):
                blend.scores = scores
                means[name] = float(np.mean([s["score"] for s in scores.values()]))
        blend.leaderboard = [
            {"candidate": name, "score": means.get(name), "weight": mix.weights.get(name, 0.0)}
            for name in candidates
        ]
        return blend


class Blend(Fitted):
    def __init__(self, members: Mapping[str, Fitted], mix: blending.Mix, shape: tuple[int, ...]):
        self._members, self.mix, self._shape = members, mix, shape

    def outputs(self, x: Any) -> np.ndarray:
        def mixed(part: np.ndarray) -> np.ndarray:
            return self.mix.mixed(
                {name: member.outputs(part) for name, member in self._members.items()}
            )

        parts = chunked(np.arange(len(x)), self._shape)
        return np.concatenate([mixed(x[part]) for part in parts]).astype(np.float32)

    def layer(self) -> keras.Layer:
        layers, mix, inputs, parts = keras.layers, self.mix, keras.Input(self._shape), []
        for name, member in self._members.items():
            layer = member.layer()
            layer.name, part = name, layer(inputs)
            if mix.temperatures:
                part = layers.Softmax()(layers.Rescaling(1 / mix.temperatures[name])(part))
            parts.append(layers.Rescaling(mix.weights[name])(part))
        total = layers.Add()(parts) if parts[1:] else parts[0]
        if mix.temperatures:
            logits = Logarithm.holding({"floor": np.array(blending.FLOOR, np.float32)})(total)
            total = layers.Rescaling(1 / mix.temperature)(logits)
        return keras.Model(inputs, total)
