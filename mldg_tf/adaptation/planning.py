"""Choosing a plan by treating each source in turn as the new site."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mldg_tf import seeds
from mldg_tf.adaptation import corrections
from mldg_tf.adaptation.corrections import Site
from mldg_tf.adaptation.plan import LABEL_COUNTS, Plan, targets_of
from mldg_tf.data.batching.examples import rows_by_name
from mldg_tf.learners.base import HeldOut
from mldg_tf.pipeline import calibration, metrics
from mldg_tf.pipeline.task import Task

_MOST_SITES, _MOST_ROWS = 24, 300
_LEAST_ROWS, _LEAST_SCORED = 10, 10
_DRAWS = 48  # Of labelled rows, over all sites.
_LEAST_GAIN = 0.01
# How sure a gain must be. Labels are evidence about the site itself, so they get more credit.
_SURE_WITHOUT_LABELS, _SURE_WITH_LABELS = 0.9, 0.75


@dataclasses.dataclass
class _Source:
    name: str
    site: Site
    truth: np.ndarray
    groups: np.ndarray
    weights: np.ndarray | None
    answers: Mapping[str | None, np.ndarray]  # By view, of models that did not train on it.


def label_draws(
    groups: np.ndarray, count: int, draws: int, *keys: int | str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields `count` rows to label, and the rows to score, which share no group with them.

    The labelled rows are a random few of about half of the groups, so that others are left.
    """
    alone = -1 - np.arange(len(groups))
    groups = np.where(groups < 0, alone, groups)
    for draw in range(draws):
        by_group, by_row = (seeds.mix(*keys, "labels", draw, ids) for ids in (groups, alone))
        half = np.argsort(by_group, kind="stable")[: max(count, len(groups) // 2)]
        order = half[np.argsort(by_row[half])]
        scored = np.flatnonzero(~np.isin(groups, groups[order[:count]]))
        if len(scored) >= _LEAST_SCORED:
            yield order[:count], scored


def choose(
    held_out: HeldOut,
    answers: Mapping[str | None, np.ndarray],
    task: Task,
    metric: str,
    seed: int,
) -> Plan:
    """Takes each step only if it clearly lowers the error over the sources."""
    random, classes = seeds.generator(seed, "plan"), task.classes is not None
    rows = {n: r for n, r in rows_by_name(held_out.domains).items() if len(r) >= _LEAST_ROWS}
    if len(rows) < 2:
        return Plan(classes)
    rows = {
        name: random.permutation(rows[name])[:_MOST_ROWS]
        for name in random.permutation(list(rows))[:_MOST_SITES].tolist()
    }
    inputs = {name: held_out.x[own] for name, own in rows.items()}
    spread = float(np.mean([x.var(axis=0).mean() for x in inputs.values()])) or 1.0
    sources = [
        _Source(
            name,
            Site(inputs[name], spread),
            held_out.y[own],
            held_out.groups[own],
            None if held_out.sample_weight is None else held_out.sample_weight[own],
            {view: found[own] for view, found in answers.items()},
        )
        for name, own in rows.items()
    ]
    means = [
        (targets_of(s.truth, s.answers[None], True) if classes else s.answers[None]).mean(axis=0)
        for s in sources
    ]
    usual = np.mean(means, axis=0) + 1e-4 * classes
    plan = Plan(classes, (usual / (usual.sum() if classes else 1)).tolist(), spread)
    plan = dataclasses.replace(
        plan,
        least_rows=int(np.clip(np.median(list(map(len, rows.values()))) / 2, _LEAST_ROWS, 50)),
        farthest=1.5 * max(plan.distance(source.answers[None]) for source in sources),
    )
    planner = _Planner(sources, task, metric, seed)
    return planner.with_labels(planner.without_labels(plan))


@dataclasses.dataclass(frozen=True)
class _Planner:
    sources: Sequence[_Source]
    task: Task
    metric: str
    seed: int

    def _errors(self, source: _Source, answers: np.ndarray, at: Any = slice(None)) -> np.ndarray:
        weights = None if source.weights is None else source.weights[at]
        return metrics.errors(source.truth[at], answers[:, at], self.task, self.metric, weights)

    def without_labels(self, plan: Plan) -> Plan:
        views = [view for view in self.sources[0].answers if view]
        stages: list[list[Any]] = [
            [{"view": view, "weight": weight} for view in views for weight in (0.5, 0.75, 1.0)],
            [{"shares": how} for how in ("balanced", "estimated")] * plan.classes,
            [{"smoothing": 0.5}],
        ]
        for changes in filter(None, stages):
            options = [plan, *(dataclasses.replace(plan, **change) for change in changes)]
            errors = [
                self._errors(s, np.array([_adapted(o, s) for o in options])) for s in self.sources
            ]
            plan = options[_clearly_best(np.array(errors), _SURE_WITHOUT_LABELS)]
        whole = [(s, _adapted(plan, s), np.arange(len(s.truth))) for s in self.sources]
        return self._noted(plan, 0, whole)

    def with_labels(self, plan: Plan) -> Plan:
        ways, starts = corrections.ways(plan.classes), [_adapted(plan, s) for s in self.sources]

        def tried(
            count: int, options: Sequence[corrections.Way]
        ) -> Iterator[tuple[_Source, np.ndarray, np.ndarray]]:
            """Yields each draw's source, its answers before and under each option, and its rows."""
            for source, start in zip(self.sources, starts, strict=True):
                draws = min(_DRAWS // len(self.sources), 8)
                for rows, scored in label_draws(
                    source.groups, count, draws, self.seed, source.name
                ):
                    targets = targets_of(source.truth[rows], start, plan.classes)
                    made = corrections.from_labels(
                        start, source.site, rows, targets, plan.to, options
                    )
                    yield (
                        source,
                        np.array([start, *(m.apply(start, source.site) for m in made)]),
                        scored,
                    )

        for count in LABEL_COUNTS:
            errors = pd.DataFrame(
                {
                    "source": s.name,
                    **dict(enumerate(self._errors(s, found, at))),
                }
                for s, found, at in tried(count, ways)
            )
            if len(errors) and len(by_source := errors.groupby("source").mean().dropna()) > 1:
                way = [None, *ways][_clearly_best(by_source.to_numpy(), _SURE_WITH_LABELS)]
                plan = dataclasses.replace(plan, ways={**plan.ways, count: way})
                if way:
                    plan = self._noted(
                        plan, count, [(s, a[1], at) for s, a, at in tried(count, [way])]
                    )
        return plan

    def _noted(
        self, plan: Plan, count: int, results: Sequence[tuple[_Source, np.ndarray, np.ndarray]]
    ) -> Plan:
        """Adds the gain and the temperature of these answers on these rows."""
        errors = pd.DataFrame(
            self._errors(s, np.array([s.answers[None], found]), at) for s, found, at in results
        )
        before, after = errors.fillna(0).mean()
        plan = dataclasses.replace(
            plan, gains={**plan.gains, count: float(1 - after / before if before else 0)}
        )
        if not plan.classes:
            return plan
        temperature = calibration.temperature(
            np.log(np.concatenate([found[at] for _, found, at in results]) + 1e-12),
            np.concatenate([s.truth[at] for s, _, at in results]),
            np.repeat([s.name for s, _, _ in results], [len(at) for _, _, at in results]),
        )
        return dataclasses.replace(plan, temperatures={**plan.temperatures, count: temperature})


def _adapted(plan: Plan, source: _Source) -> np.ndarray:
    own = source.answers[plan.view] if plan.view else None
    return plan.without_labels(source.answers[None], own, source.site)[0]


def _clearly_best(errors: np.ndarray, sure: float) -> int:
    """Maps errors [sources, options] to the best option that beats the first by a t test, or 0."""
    errors = errors[np.isfinite(errors).all(axis=1)]
    if len(errors) < 2:
        return 0
    gains = errors[:, :1] - errors
    doubt = stats.t.ppf(sure, len(errors) - 1) * gains.std(axis=0, ddof=1) / len(errors) ** 0.5
    mean = gains.mean(axis=0)
    return int(np.argmax(mean * (mean > np.maximum(doubt, _LEAST_GAIN * errors[:, 0].mean()))))
