"""Making a trained model adaptable, and scoring what adapting it gives."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mldg_tf.adaptation import planning
from mldg_tf.adaptation.aligning import ALIGNED, STANDARDISED, PerSite, reference_of
from mldg_tf.adaptation.plan import LABEL_COUNTS, Adaptation, Plan
from mldg_tf.learners import auto, blending
from mldg_tf.learners.base import HeldOut, Learner, Rehearsal
from mldg_tf.learners.stock.linear import Constant
from mldg_tf.pipeline.sources import Sources, scores_on
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.trained import Trained

UNLABELLED = "unlabelled"
# Those of auto's candidates that also train on each view. More would double the time.
_ON_VIEWS = {STANDARDISED: ("linear", "forest", "boosting-shallow", "erm"), ALIGNED: ("forest",)}
_MOST_ALIGNED = 128  # Channels.
_MOST_ALIGNED_SOURCES = 200
_DRAWS = 5


@dataclasses.dataclass(frozen=True)
class Rehearsed:
    """A model's plan and, if the plan needs one, a second model for moved inputs."""

    plan: Plan
    on_sites: Trained | None = None


def rehearse(
    trained: Trained,
    learner: Learner,
    sources: Sources,
    rehearsal: Rehearsal,
    start: Start,
    seed: int,
) -> Rehearsed:
    """`learner` is what made the model, with its chosen settings."""
    task, metric, first = sources.task, start.recipe.metric, trained.members[0]
    classes, constant = task.classes is not None, {blending.CONSTANT: Constant()}
    if isinstance(first, auto.Blend):
        usual = auto.portfolio(sources, start.recipe, learner.settings)
        mix = first.mix
        names = _ON_VIEWS
    else:
        usual, names = {"own": learner}, dict.fromkeys(_ON_VIEWS, ("own",))
        mix = blending.Mix({"own": 1.0}, {"own": trained.task.temperature} if classes else {})
    held_out, outputs = rehearsal.answers({name: usual[name] for name in mix.weights})
    if held_out is None or outputs.keys() != mix.weights.keys():
        return Rehearsed(Plan(classes))
    answers: dict[str | None, np.ndarray] = {None: np.asarray(task.answer(mix.mixed(outputs)))}
    blends = {}
    for view in _views(sources, start):
        candidates: dict[str, Learner] = {
            n: PerSite(usual[n], view) for n in names[view] if n in usual
        }
        _, outputs = rehearsal.answers(constant | candidates)
        if len(outputs) > 1:
            blends[view] = (
                candidates,
                (found := blending.choose(held_out, outputs, task, metric, ())),
            )
            answers[view] = np.asarray(task.answer(found.mixed(outputs)))
    plan = planning.choose(held_out, answers, task, metric, seed)
    if plan.view is None:
        return Rehearsed(plan)
    candidates, mix = blends[plan.view]
    members = rehearsal.fit({name: (constant | candidates)[name] for name in mix.weights})
    on_sites = dataclasses.replace(
        trained, members=[auto.Blend(members, mix, sources.shape)], task=task
    )
    reference = reference_of(sources, plan.view)
    return Rehearsed(dataclasses.replace(plan, reference=reference), on_sites)


def _views(sources: Sources, start: Start) -> list[str]:
    if start.takes_raw_values:  # They may be ids or masks.
        return []
    small = sources.shape[-1] <= _MOST_ALIGNED and len(sources.names) <= _MOST_ALIGNED_SOURCES
    return [STANDARDISED, *[ALIGNED] * small]


def scores(trained: Trained, site: HeldOut, metric: str, seed: int) -> dict[str, Any]:
    """Scores one held-out site before and after adapting, on the same rows.

    Its rows are all given without labels. Each number of labels is drawn several times.
    """
    rehearsed, name = trained.adaptation, str(site.domains[0])
    own = rehearsed.on_sites and rehearsed.on_sites.answer_encoded
    adaptation = Adaptation(rehearsed.plan, site.x, trained.answer_encoded, own)

    def pair(adapted: Adaptation, rows: np.ndarray) -> list[float]:
        """Is empty where the metric is undefined."""
        both = (adapted.before, adapted.calibrated)
        found = (
            scores_on(site.take(rows), answers[rows], trained.task, metric) for answers in both
        )
        return [entry["score"] for own in found for entry in own.values()]

    pairs = {UNLABELLED: [pair(adaptation, np.arange(len(site)))]}
    for count in LABEL_COUNTS:
        pairs[str(count)] = [
            pair(adaptation.with_labels(rows, site.y[rows]), scored)
            for rows, scored in planning.label_draws(site.groups, count, _DRAWS, seed, name)
        ]
    usable = {key: list(filter(None, found)) for key, found in pairs.items()}
    return {key: np.mean(found, axis=0).tolist() for key, found in usable.items() if found}


def estimate(by_site: Mapping[str, Mapping[str, list[float]]]) -> dict[str, dict[str, Any]]:
    """Averages those scores over the sites that had enough rows."""
    found = {}
    for key in (UNLABELLED, *map(str, LABEL_COUNTS)):
        if pairs := [own[key] for own in by_site.values() if key in own]:
            before, after = np.mean(pairs, axis=0).tolist()
            found[key] = {"domains": len(pairs), "before": before, "after": after}
    return found
