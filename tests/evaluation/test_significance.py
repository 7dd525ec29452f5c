import numpy as np
import pytest

from foxhunt_lit.evaluation import significance
from foxhunt_lit.evaluation.significance import expected_max_sharpe, probabilistic_sharpe


def test_the_probabilistic_sharpe_ratio_is_the_papers():
    assert probabilistic_sharpe(0.458, 24, -2.448, 10.164) == pytest.approx(0.913, abs=5e-4)


@pytest.mark.parametrize(
    ("tries", "skew", "kurtosis", "expected"), [(100, -3, 10, 0.900397), (46, -3, 10, 0.950502), (88, 0, 3, 0.950491)]
)
def test_the_deflated_sharpe_ratio_is_the_papers(tries, skew, kurtosis, expected):
    assert expected_max_sharpe(100, 0.5 / 250) == pytest.approx(0.113172, abs=1e-6)
    threshold = expected_max_sharpe(tries, 0.5 / 250)
    assert probabilistic_sharpe(2.5 / 250**0.5, 1250, skew, kurtosis, threshold) == pytest.approx(expected, abs=1e-6)


def test_sixteen_days_can_detect_a_sharpe_ratio_of_about_eight():
    assert significance.detectable_sharpe(16 / 365.25) == pytest.approx(7.86, abs=0.01)


def test_overfitting_is_even_on_noise_and_nil_with_a_real_edge():
    def chance(trials):
        return significance.overfitting(np.stack([significance.block_moments(each) for each in trials]))

    studies = np.random.default_rng(0).standard_normal((30, 20, 1600))
    assert len(np.unique(significance.halves(), axis=0)) == 12_870
    assert np.mean([chance(trials) for trials in studies]) == pytest.approx(0.5, abs=0.08)
    studies[0, 7] += 0.25
    assert chance(studies[0]) < 0.01
    assert chance(np.zeros((3, 64))) == 0.5


@pytest.mark.parametrize("kind", ["fat tails", "small gains and rare crashes", "lasting"])
def test_the_mean_test_rejects_about_one_martingale_in_twenty(kind):
    random, rejected = np.random.default_rng(1), 0
    for _ in range(400):
        series = {
            "fat tails": random.standard_t(3, 2000),
            "small gains and rare crashes": 0.02 - (random.random(2000) < 0.02),
            "lasting": random.standard_normal(50).repeat(40),
        }[kind]
        blocks = significance.block_count(2000, 40 if kind == "lasting" else 1)
        rejected += significance.mean_test(significance.block_sums(series, blocks)).above < 0.05
    assert 4 <= rejected <= 32


def test_a_few_lucky_trades_are_not_evidence():
    sums = np.zeros(200)
    sums[:4] = 1
    assert significance.mean_test(sums).above == 1


def test_the_sharpe_interval_is_two_standard_errors_wide():
    net = np.random.default_rng(0).standard_normal(10_000) + 0.1
    low, high = significance.sharpe_interval(net, 200)
    assert (low + high) / 2 == pytest.approx(net.mean() / net.std(), abs=0.002)
    assert high - low == pytest.approx(2 * 1.96 / 100, rel=0.15)
