"""Whether a method differs from the baseline: a paired t interval over domains."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy import optimize, stats

from mldg_tf.errors import UserError

LEAST_DOMAINS = 3
LEVEL = 0.05
POWER = 0.8


@dataclasses.dataclass(frozen=True)
class Verdict:
    """A method against the baseline. A positive gain is an improvement, whatever the metric.

    Attributes:
        verdict: "better", "worse" or "no detectable difference".
        gain: The mean over domains.
        low: The lower end of its interval.
        high: The upper end.
        detectable: The smallest true gain that would be found four times in five.
    """

    verdict: str
    gain: float
    low: float
    high: float
    detectable: float


def check_domains(count: int, least: int = LEAST_DOMAINS) -> None:
    if count < least:
        raise UserError(f"This comparison needs at least {least} domains. Received: {count}")


def judge(
    gains: Sequence[float] | np.ndarray, comparisons: int, run_gains: Sequence[float] = ()
) -> Verdict:
    """Judges one gain for each domain, with seeds already averaged.

    Domains are the unit because the question is about a new domain: more seeds on the same few
    domains do not answer it. Bonferroni's correction over the `comparisons` keeps the chance of
    any false claim at 5%. It is approximate, since folds share training data.

    A model that is scored on several domains takes its luck in training to all of them. Give each
    such run's mean gain in `run_gains`, and the interval is at least as wide as that over runs.
    """
    check_domains(len(gains))
    mean = float(np.mean(gains))
    margin, detectable = max(
        _margins(units, LEVEL / comparisons) for units in (gains, run_gains) if len(units) > 1
    )
    low, high = mean - margin, mean + margin
    verdict = "better" if low > 0 else "worse" if high < 0 else "no detectable difference"
    return Verdict(verdict, mean, low, high, detectable)


def half_width(values: Sequence[float] | np.ndarray) -> float | None:
    """Returns half the width of the 95% t interval of a mean, if there are values enough."""
    return _margins(values, LEVEL)[0] if len(values) > 1 else None


def _margins(values: Sequence[float] | np.ndarray, level: float) -> tuple[float, float]:
    """Returns half the width of the mean's t interval, and the true mean found with `POWER`."""
    error = float(stats.sem(values))
    critical, detectable = _thresholds(len(values) - 1, level)
    return critical * error, detectable * error


@functools.cache
def _thresholds(freedom: int, level: float) -> tuple[float, float]:
    """Returns the critical t, and the true gain, in standard errors, found with `POWER`."""
    critical = float(stats.t.ppf(1 - level / 2, freedom))
    shift = optimize.brentq(
        lambda s: stats.nct.sf(critical, freedom, s) - POWER, 0, 2 * critical + 2
    )
    return critical, float(shift)
