"""Comparing new input with the sources, column by column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data.kinds.base import Gauge, Request
from mldg_tf.errors import UserError, listing

_RELIED_ON = 0.1  # The share of a model's variation that shifted columns may have between them.
_ENOUGH_ROWS = 10
_FEW_VALUES = 10
_MOST_NOTES = 12
_USUAL = ("low", "high", "new", "least_gaps", "most_gaps", "spread", "discrete", "reliance")
_SUMS = ("rows", "gaps", "new", "far", "total", "squares")


def profile(measured: np.ndarray, domains: np.ndarray, gauge: Gauge) -> dict[str, dict[str, float]]:
    """Describes the sources, and how far any one of them differs from the others."""
    table = pd.DataFrame(measured, columns=list(gauge.traits))
    by_domain, enough = table.groupby(domains), pd.Series(domains).value_counts() >= _ENOUGH_ROWS
    counted = enough.index[enough] if enough.any() else enough.index
    lows, highs = by_domain.min(), by_domain.max()
    low = _of_others(lows).loc[domains].to_numpy()
    high = -_of_others(-highs).loc[domains].to_numpy()
    new = pd.DataFrame((measured < low) | (measured > high), columns=table.columns)
    for name in (name for name, trait in gauge.traits.items() if trait == "category"):
        alone = pd.Series(domains).groupby(table[name]).transform("nunique") == 1
        new[name] = (table[name] < 0) | (alone & (len(enough) > 1))
    gaps = table.isna().groupby(domains).mean().loc[counted]
    # Rounded outwards, the range is no row's value.
    found = pd.DataFrame(
        {"low": np.floor(10 * lows.min()) / 10, "high": np.ceil(10 * highs.max()) / 10}
    )
    found["new"] = (new.groupby(domains).sum() / by_domain.count()).loc[counted].max()
    found["least_gaps"], found["most_gaps"] = gaps.min(), gaps.max()
    found["spread"] = by_domain.std().loc[counted].min()
    found["discrete"] = table.nunique() <= _FEW_VALUES
    return found.astype(float).fillna(0).round(3).to_dict("index")


def _of_others(lows: pd.DataFrame) -> pd.DataFrame:
    """Replaces each domain's lowest value by the lowest of all other domains."""
    ordered = np.sort(np.vstack([lows, np.full(lows.shape[1], np.nan)]), axis=0)
    return pd.DataFrame(np.where(lows == ordered[0], ordered[1], ordered[0]), lows.index)


def _moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each column's count of known values (at least 1), their mean and their deviation."""
    rows, gaps, _, _, total, squares = sums
    known = np.maximum(rows - gaps, 1)
    mean = total / known
    return known, mean, np.sqrt(np.maximum(squares / known - mean**2, 0))


class Watch:
    """Adds up what requests hold, by domain. `profile` has each column's `reliance` too."""

    def __init__(self, gauge: Gauge, profile: Mapping[str, Mapping[str, float]]):
        self._gauge, self._names = gauge, np.array(list(gauge.traits), object)
        self._usual = {key: np.array([profile[n][key] for n in self._names]) for key in _USUAL}
        self._is = {t: np.array(list(gauge.traits.values())) == t for t in ("category", "number")}
        self._sums: dict[str, np.ndarray] = {}

    def add(self, request: Request, domains: np.ndarray | None = None) -> None:
        z = self._gauge.measure(request.arguments).astype(np.float64)
        low = self._usual["low"]
        high = self._usual["high"]
        beyond = np.fmax(low - z, z - high)
        new = np.where(self._is["category"], z < 0, beyond > 1e-3)
        far = self._is["number"] & (beyond > np.maximum(3 * (high - low), 10))
        terms = (np.ones(z.shape), np.isnan(z), new, far, np.nan_to_num(z), np.nan_to_num(z) ** 2)
        keys = np.full(len(z), "") if domains is None else domains
        sums = pd.DataFrame(np.hstack(terms)).groupby(keys).sum()
        for name, row in zip(sums.index, sums.to_numpy(), strict=True):
            self._sums[name] = self._sums.get(name, 0) + row.reshape(len(_SUMS), -1)

    def conclude(self, allow_shift: bool) -> dict[str, Any]:
        if not allow_shift:
            self._check()
        return {"shift": self._findings(), "notes": self._notes()}

    def widened(self, profile: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
        """Returns the profile as if this input had been a source too, so that its like passes."""
        sums, usual = self._total(), self._usual
        (rows, gaps, new, *_), (known, mean, spread) = sums, _moments(sums)
        wider = {
            "low": np.fmin(usual["low"], np.floor(10 * (mean - 3 * spread)) / 10),
            "high": np.fmax(usual["high"], np.ceil(10 * (mean + 3 * spread)) / 10),
            "new": np.fmax(usual["new"], new / known),
            "least_gaps": np.fmin(usual["least_gaps"], gaps / rows),
            "most_gaps": np.fmax(usual["most_gaps"], gaps / rows),
            "spread": np.fmin(usual["spread"], spread),
        }
        wider = wider if rows[0] >= _ENOUGH_ROWS else {}  # Or it would say what the rows were.
        return {
            name: {**profile[name], **{key: round(float(a[i]), 3) for key, a in wider.items()}}
            for i, name in enumerate(self._names)
        }

    def _total(self) -> np.ndarray:
        return sum(self._sums.values(), np.zeros((len(_SUMS), len(self._names))))

    def _check(self) -> None:
        """Refuses input in which columns that the model relies on are unlike any source's."""
        large = {name: sums for name, sums in self._sums.items() if sums[0, 0] >= _ENOUGH_ROWS}
        for domain, sums in [*large.items(), ("", self._total())]:
            faults = self._faults(sums)
            shifted = np.flatnonzero(np.any(list(faults.values()), axis=0))
            if (reliance := self._usual["reliance"][shifted]).sum() >= _RELIED_ON:
                named = (
                    f"{self._names[i]!r} {next(why for why, found in faults.items() if found[i])}"
                    for i in shifted[np.argsort(-reliance)]
                )
                which = f"Domain {domain!r}" if domain else "The input"
                raise UserError(
                    f"{which} is unlike any source, in columns that the model relies on: "
                    f"{listing(named, 5)}. Check their units and coding. To get answers all the "
                    "same, pass `allow_shift`."
                )

    def _faults(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        (rows, gaps, new, far, *_), (known, mean, spread) = sums, _moments(sums)
        usual, number, enough = self._usual, self._is["number"], known >= _ENOUGH_ROWS
        # Where the sources differ among themselves, as in their altitude, a new site may too.
        unusual, share = enough & (usual["new"] < 0.25), new / known
        apart = np.fmax(usual["low"] - mean, mean - usual["high"]) > np.maximum(0.5, spread / 2)
        recoded = (usual["discrete"] > 0) & (usual["new"] == 0) & (share > 0.25)
        shrunk = (known >= 3 * _ENOUGH_ROWS) & (spread > 1e-5) & (spread < usual["spread"] / 30)
        return {
            "is empty, or holds only markers of gaps": (rows >= 2 * _ENOUGH_ROWS)
            & (gaps > 0.95 * rows)
            & (usual["most_gaps"] < 0.5),
            "holds mostly unseen categories": self._is["category"] & unusual & (share > 0.5),
            "lies far outside the sources' range": (far > known / 2)
            | (number & unusual & ((share > 0.5) & apart | recoded)),
            "varies far less than at any source": number & shrunk,
        }

    def _findings(self) -> dict[str, dict[str, Any]]:
        """Returns, by column, the counts that differ from the sources'. The most relied on lead."""
        rows, gaps, new, far, *_ = self._total()
        usual, category, share = self._usual, self._is["category"], gaps / np.maximum(rows, 1)
        doubt = 0.02 + np.sqrt(1 / np.maximum(rows, 1))
        changed = {
            "unseen": category & (new > 0),
            "out_of_range": ~category & ((new > 0.01 * rows + 1) | (far > 0)),
            "gaps": (share > usual["most_gaps"] + doubt * (usual["most_gaps"] > 0))
            | (share < usual["least_gaps"] - doubt),
        }
        return {
            self._names[i]: {"rows": int(rows[i])}
            | {
                key: int((gaps if key == "gaps" else new)[i])
                for key, found in changed.items()
                if found[i]
            }
            for i in np.argsort(-usual["reliance"], kind="stable")
            if any(found[i] for found in changed.values())
        }

    def _notes(self) -> list[str]:
        words = {
            "unseen": "hold categories that the sources did not",
            "out_of_range": "lie outside the sources' range",
            "gaps": "are missing. No source had such a share, so answers may be less accurate",
        }
        notes = [
            f"In column {name!r}, {counts[key]:,} of {counts['rows']:,} cells {words[key]}."
            for name, counts in self._findings().items()
            for key in words
            if key in counts
        ]
        rest = [f"There are {len(notes) - _MOST_NOTES:,} more such findings."]
        return notes[:_MOST_NOTES] + rest * (len(notes) > _MOST_NOTES)
