"""The two tests behind a verdict: whether the account gained, and whether it gained more than holding explains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foxhunt_lit.data.bars import Floats
from foxhunt_lit.evaluation import significance
from foxhunt_lit.evaluation.holding import Excess, excess_over_holding
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.evaluation.significance import FEWEST_BLOCKS, NO_TEST, MeanTest
from foxhunt_lit.market.account import Account

# A panel that is seldom rebalanced can still be tested, if it has this many rebalancing dates and position changes.
FEWEST_DATES, FEWEST_CHANGES = 4, 50


@dataclass(frozen=True)
class Evidence:
    accounts: Sequence[Account]
    whole: PortfolioReturns
    excess: Excess
    holding_time: float
    blocks: int
    active_blocks: int
    """The number of blocks in which a decision changed a position."""
    net: MeanTest
    over_holding: MeanTest

    @staticmethod
    def of(accounts: Sequence[Account], whole: PortfolioReturns) -> "Evidence":
        holding_time, active = _activity(accounts)
        blocks = significance.block_count(len(whole.net), holding_time, float(np.mean(whole.net != 0)))
        active_blocks = int(np.count_nonzero(significance.block_sums(active, blocks)))
        excess = excess_over_holding(accounts, whole)
        # A position that hardly ever changes counts as holding, even if it differs slightly from the benchmark.
        timed = active_blocks >= FEWEST_BLOCKS or (active_blocks >= FEWEST_DATES and active[1:].sum() >= FEWEST_CHANGES)
        over_holding = significance.series_test(excess.by_period, blocks) if timed else NO_TEST
        net = significance.series_test(whole.net, blocks)
        return Evidence(accounts, whole, excess, holding_time, blocks, active_blocks, net, over_holding)

    @property
    def p_value(self) -> float:
        """The larger of the two tests' p-values, before the correction for the number of tries."""
        return max(self.net.above, self.over_holding.above)

    @property
    def gain(self) -> float:
        """The summed gain over the holding benchmark."""
        return float(self.excess.by_period.sum())

    @property
    def gained(self) -> bool:
        """Whether the seeds together ended with more than they began with, and none was ruined."""
        return not any(each.ruined for each in self.accounts) and bool(np.log1p(self.whole.net).sum() > 0)


def _activity(accounts: Sequence[Account]) -> tuple[float, Floats]:
    """The mean number of periods for which exposure is held, and the number of position changes in each period."""
    panel, held, traded = accounts[0].panel, 0.0, 0.0
    last = panel.offsets[1:] - 1
    periods_per_bar = (panel.period[last] - panel.period[panel.first] + 1) / np.diff(panel.offsets)
    inside, changed = ~panel.fill_model.outside[panel.row], np.zeros(len(panel), bool)
    for account in accounts:
        size = account.holding * panel.scale
        change = panel.before(size)
        np.abs(np.subtract(size, change, out=change), out=change)
        held += panel.by_symbol(np.abs(size, out=size)) @ periods_per_bar
        # Each unit is bought once and sold once.
        traded += change.sum() + size[last].sum()
        changed |= (change > 1e-9 * size) & (account.holding != panel.before(account.holding))
    # A change caused by entering or leaving the universe is not the model's decision.
    changed &= inside & (panel.before(inside) | (panel.period == 0))
    active = np.bincount(panel.period[changed], minlength=len(panel.period_starts)).astype(float)
    return float(2 * held / traded) if traded else 0.0, active
