"""What to do with a new site's rows, and doing it."""

import copy
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np

from mldg_tf.adaptation import corrections
from mldg_tf.adaptation.aligning import ALIGNED, Reference
from mldg_tf.adaptation.corrections import Correction, Site, Way
from mldg_tf.networks import adapting

LABEL_COUNTS = (5, 20, 100)
Answering = Callable[[np.ndarray], np.ndarray]  # From encoded inputs to probabilities or values.


@dataclasses.dataclass(frozen=True)
class Plan:
    """It holds no examples.

    Attributes:
        classes: Whether answers are probabilities.
        usual: The sources' class shares, or their mean answer.
        spread: A feature's usual variance within a source.
        least_rows: With fewer rows, nothing is learned without labels.
        farthest: The same holds where a site's mean answer is further than this from the usual.
        view: How a site's inputs are moved to the `reference`, for a model of such inputs.
        weight: That model's share of the answer.
        shares: How the class shares are corrected.
        smoothing: The share of an answer that comes from its neighbours.
        ways: How to learn from about that many labels, or None where they did not help.
        temperatures: What calibrates the result, by the number of labels.
        gains: The share of the error that went in the rehearsal, by the number of labels.
    """

    classes: bool
    usual: Sequence[float] = ()
    spread: float = 1.0
    least_rows: int = 0
    farthest: float = 0.0
    view: str | None = None
    reference: Reference | None = None
    weight: float = 0.0
    shares: str | None = None
    smoothing: float = 0.0
    ways: Mapping[int, Way | None] = dataclasses.field(default_factory=dict)
    temperatures: Mapping[int, float] = dataclasses.field(default_factory=dict)
    gains: Mapping[int, float] = dataclasses.field(default_factory=dict)

    @property
    def to(self) -> str:
        return "probabilities" if self.classes else "values"

    @property
    def uses_unlabelled(self) -> bool:
        return bool(self.weight or self.shares or self.smoothing)

    def distance(self, answers: np.ndarray) -> float:
        return float(np.abs(answers.mean(axis=0) - self.usual).sum())

    def nearest_count(self, labels: int) -> int:
        """Returns the rehearsed number of labels that stands for this many, or 0."""
        counts = self.ways if labels else ()
        return min(counts, key=lambda count: abs(math.log(count / labels)), default=0)

    def without_labels(
        self, base: np.ndarray, own: np.ndarray | None, site: Site
    ) -> tuple[np.ndarray, list[Correction]]:
        """Returns a site's answers after the steps that need no labels, and their corrections."""
        answers, made = base if own is None else base + self.weight * (own - base), []
        if self.smoothing:
            made.append(corrections.smoothing(answers, site, self.smoothing, self.to))
            answers = made[-1].apply(answers, site)
        if self.shares:
            made.append(corrections.class_shares(answers, np.array(self.usual), self.shares))
            answers = made[-1].apply(answers, site)
        return answers, made

    def as_json(self) -> dict[str, Any]:
        stored, reference = dataclasses.asdict(self), self.reference
        return stored | {"reference": reference and [a.tolist() for a in vars(reference).values()]}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        own = {field.name: stored[field.name] for field in dataclasses.fields(cls)}
        for name in ("ways", "temperatures", "gains"):
            own[name] = {int(count): value for count, value in own[name].items()}
        own["ways"] = {count: way and Way(**way) for count, way in own["ways"].items()}
        own["reference"] = own["reference"] and Reference(*map(np.array, own["reference"]))
        return cls(**own)


class Adaptation:
    """A plan carried out on one site's encoded rows `x`, as yet without labels.

    Attributes:
        answers: The adapted answers for those rows, before they are calibrated.
        made: The corrections that led to them.
        done: What was changed, in words.
        notes: Why anything in the plan was left out.
    """

    def __init__(self, plan: Plan, x: np.ndarray, base: Answering, own: Answering | None):
        self.plan, self.site, self.count = plan, Site(x, plan.spread), 0
        self.answers = self.before = base(x)
        self.done: list[str] = []
        self.notes: list[str] = []
        self._move: tuple[np.ndarray, np.ndarray] | None = None
        self.made: list[Correction] = []
        if not plan.uses_unlabelled:
            return
        if len(x) < plan.least_rows:
            self.notes.append(f"Learning without labels needs {plan.least_rows} rows of the site.")
        elif plan.distance(self.before) > plan.farthest:
            self.notes.append(
                "This site's mean answer is far from every source's, as it would be if its rows "
                "had a single class. The steps that need no labels were skipped, since they would "
                "undo that. Give it more typical rows, or some labels."
            )
        else:
            self._without_labels(x, own)

    def _without_labels(self, x: np.ndarray, own: Answering | None) -> None:
        plan, moved = self.plan, None
        if plan.reference and own:
            self._move = plan.reference.move(x)
            moved = own(adapting.moved(x, *self._move))
        self.answers, self.made = plan.without_labels(self.before, moved, self.site)
        steps = {
            "aligned the site's covariance with the sources'": plan.view == ALIGNED,
            "standardised the site by its own statistics": plan.view not in (None, ALIGNED),
            "smoothed the answers over neighbouring rows": plan.smoothing,
            "matched the class shares to the sources'": plan.shares == "balanced",
            "estimated the site's own class shares": plan.shares == "estimated",
        }
        self.done = [words for words, taken in steps.items() if taken]

    def with_labels(self, rows: np.ndarray, truth: np.ndarray) -> Self:
        """Returns a copy that has also learned the class indices or values of these rows."""
        plan, other = self.plan, copy.copy(self)
        count = plan.nearest_count(len(rows))
        if way := plan.ways.get(count):
            targets = targets_of(truth, self.answers, plan.classes)
            (made,) = corrections.from_labels(
                self.answers, self.site, rows, targets, plan.to, [way]
            )
            other.answers, other.made = made.apply(self.answers, self.site), [*self.made, made]
            other.done, other.count = [*self.done, way.words], count
        elif len(rows) and self.done:
            unused = "The labels were not used: that many did not clearly help on the sources."
            other.notes = [*self.notes, unused]
        return other

    @property
    def temperature(self) -> float:
        return self.plan.temperatures.get(self.count, 1.0) if self.done else 1.0

    @property
    def calibrated(self) -> np.ndarray:
        return adapting.tempered(np, self.answers, self.temperature)

    def layer(self, base: keras.Model, own: keras.Model | None) -> keras.Layer:
        """Returns the adapted model of encoded inputs, given the two models as layers."""
        arrays = dict(zip(("scale", "offset"), self._move or (), strict=False))
        for index, made in enumerate(self.made):
            arrays |= {f"slope{index}": made.slope, f"bias{index}": made.bias}
            if made.waves is not None:
                arrays |= {"projection": self.site.projection, "frequencies": self.site.frequencies}
                arrays[f"waves{index}"] = made.waves
        return adapting.Adapting.holding(
            {name: np.asarray(array, np.float32) for name, array in arrays.items()},
            base=base,
            site=own if self._move else None,
            weight=self.plan.weight,
            corrections=[{"to": made.to, "sharpness": made.sharpness} for made in self.made],
            temperature=self.temperature,
            name="adapted-to-site",
        )


def targets_of(truth: np.ndarray, answers: np.ndarray, classes: bool) -> np.ndarray:
    return (truth[:, None] == np.arange(answers.shape[1])) * 1.0 if classes else truth[:, None]
