import numpy as np
import pytest
from scipy import stats

from mldg_tf import UserError
from mldg_tf.study import summary, verdict
from mldg_tf.study.records import Outcome, Trial


def simulated(random, domains, methods):
    """Scores with domain, method-by-domain and seed effects, averaged over three seeds."""
    noise = random.normal(0, 0.5, (3, methods, domains))
    return (random.normal(0, 10, domains) + random.normal(size=(methods, domains)) + noise).mean(0)


@pytest.mark.parametrize(
    "domains", [4, *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 30))]
)
def test_false_claims_stay_under_six_percent(domains):
    random, claims = np.random.default_rng(domains), 0
    for _ in range(10_000):
        baseline, *others = simulated(random, domains, 5)
        found = [verdict.judge(scores - baseline, 4).verdict for scores in others]
        claims += "better" in found or "worse" in found
    assert claims <= 600


def grouped_records(scores):
    """Records from scores [method, seed, fold, domain in the fold]."""
    return [
        Trial(
            ("erm", "mldg")[method],
            names := tuple(f"{fold}.{d}" for d in range(scores.shape[-1])),
            seed,
            Outcome(
                targets={
                    n: {"score": s} for n, s in zip(names, scores[method, seed, fold], strict=True)
                }
            ),
        )
        for method, seed, fold in np.ndindex(scores.shape[:3])
    ]


def judged(scores):
    records = grouped_records(scores)
    domains = sorted({domain for record in records for domain in record.held_out})
    return summary.summarise(records, domains, "accuracy", "erm")["mldg"]["against_baseline"]


def test_luck_that_a_run_takes_to_all_its_domains_grounds_no_claim():
    random = np.random.default_rng(0)
    draws = random.normal(size=(300, 2, 2, 4, 1)) + random.normal(0, 0.5, (300, 2, 2, 4, 8))
    assert np.mean([judged(d)["verdict"] != "no detectable difference" for d in draws]) < 0.08
    gained = draws[0] + np.reshape([0, 4], (2, 1, 1, 1))
    found, by_run = judged(gained), (gained[1] - gained[0]).mean(axis=-1).ravel()
    assert found["verdict"] == "better"
    assert (found["low"], found["high"]) == pytest.approx(
        stats.ttest_1samp(by_run, 0).confidence_interval()
    )


def test_many_runs_never_narrow_the_interval_over_domains():
    scores = np.zeros((2, 10, 2, 2))
    scores[1] = [[3, -1], [-1, 3]]
    found = judged(scores)
    assert (found["low"], found["high"]) == pytest.approx(
        stats.ttest_1samp([3, -1, -1, 3], 0).confidence_interval()
    )


def test_finds_two_standard_deviations_with_eight_domains():
    random, deviation = np.random.default_rng(0), np.sqrt(1 + 0.25 / 3)
    draws = (simulated(random, 8, 2) for _ in range(2000))
    found = [verdict.judge(b + 2 * deviation - a, 1).verdict == "better" for a, b in draws]
    assert np.mean(found) >= 0.8


def test_interval_is_the_corrected_t_interval_and_detectable_gain_has_its_power():
    random = np.random.default_rng(1)
    gains = random.normal(size=6)
    found = verdict.judge(gains, 4)
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(gains, 0).confidence_interval(1 - 0.05 / 4)
    )
    draws = random.normal(found.detectable, gains.std(ddof=1), (3000, 6))
    assert np.mean([verdict.judge(d, 4).verdict == "better" for d in draws]) == pytest.approx(
        0.8, abs=0.03
    )


def test_ties_losses_and_too_few_domains():
    assert verdict.judge([0, 0, 0], 1).verdict == "no detectable difference"
    assert verdict.judge([-5, -5.1, -4.9], 1).verdict == "worse"
    with pytest.raises(UserError, match="at least 3 domains"):
        verdict.judge([1, 2], 1)
