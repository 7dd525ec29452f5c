"""A deep momentum network (Lim, Zohren and Roberts 2019): it outputs positions, and maximises their Sharpe ratio."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foxhunt_lit.datamodule.batches import Batch, sample_rows
from foxhunt_lit.datamodule.walk_forward import Period
from foxhunt_lit.market.settings import Market
from foxhunt_lit.models.epoch_metrics import EpochMetrics
from foxhunt_lit.models.forecasters.heads import Head
from foxhunt_lit.models.forecasters.neural import Neural
from foxhunt_lit.models.forecasters.selection import note_loss
from foxhunt_lit.models.inference import InferenceBatch, MemberPredictor, MemberState
from foxhunt_lit.models.interface import Diagnostics, Validation
from foxhunt_lit.models.model import Model
from foxhunt_lit.models.momentum.inference import PositionPredictor, nearest_plan, position_if_trading
from foxhunt_lit.models.momentum.network import PositionHead, momentum_body
from foxhunt_lit.models.momentum.returns import ScaledPortfolio, net_returns, sharpe_ratio
from foxhunt_lit.models.momentum.settings import SPAN, DMNSettings
from foxhunt_lit.portfolio.signals import Signals

# A Sharpe ratio is the same at any scale, so a penalty holds the root mean square of the squashed output near this.
# Without it the positions might all round to a target of zero, or stick at the limits, where they have no gradient.
USUAL_POSITION = 0.7


class DMN(Neural):
    """A deep momentum network. It outputs a position for each symbol, and is trained on the Sharpe ratio, after costs,
    of the portfolio in which each position is scaled by its symbol's recent volatility.
    """

    settings: DMNSettings
    outputs_positions = True
    # A trade is the small difference of two positions, which bf16 would round away.
    prefers_bf16 = False
    memory_advice = "Lower model.batch_size, model.window or model.width, or set model.recompute=true."

    def make_body(self, features: int, horizons: int) -> nn.Module:
        return momentum_body(features, self.settings)

    def make_head(self) -> Head:
        return PositionHead(self._market_targets)

    def forward(self, *inputs: Tensor) -> Tensor:
        """The position, [batch], from `past`, [batch, window, feature]."""
        return self.network(*inputs)["position"]

    @property
    def _market_targets(self) -> tuple[float, ...]:
        return (self.settings.market or Market()).targets

    # Training.

    def allocate(self) -> None:
        super().allocate()
        self.scaled_portfolio = ScaledPortfolio(self.market)
        self._fold_bounds = torch.as_tensor(self.data.rows["train"], device=self.train_device)
        self._bounds = self._fold_bounds[0].clone()

    def activate_member(self, member: int) -> None:
        super().activate_member(member)
        self._bounds.copy_(self._fold_bounds[self.members[member].fold])

    def unshare_member_tensors(self) -> None:
        super().unshare_member_tensors()
        self._bounds = self._bounds.clone()

    def _rows_of(self, member: int, batches: int) -> Tensor:
        """The member's periods for this epoch, in spans that are spread over its training: [batch, period]."""
        train = self.scaled_portfolio.periods_of(self.data.rows["train"][self.members[member].fold])
        starts = torch.tensor([[train.start, max(train.stop - SPAN, train.start) + 1]], device=self.train_device)
        before = sample_rows(starts, self.row_offset(member), batches, self.settings.batch_size // SPAN)
        return (before[..., None] + torch.arange(1, SPAN + 1, device=self.train_device)).flatten(1)

    def batch(self, rows: Tensor) -> Batch:
        """For some periods, every symbol's window, and the `size` and the `payoffs` of their `Spans`."""
        decided, size, payoffs = self.scaled_portfolio.spans(rows.view(-1, SPAN), self._bounds)
        return self.windows.past(decided.flatten()), size, payoffs

    def loss(self, batch: Batch) -> Tensor:
        """Minus the Sharpe ratio of one period's return, and the penalty that fixes the positions' scale."""
        past, size, payoffs = batch
        with self.autocast(training=True):
            output = self.run_body(past)
        with self.autocast(training=False):
            output, tradable = output.float(), size.flatten() > 0
            position = self.head.forecast(output, self.atoms)["position"].view_as(size)
            mean_square = (output[:, 0].tanh().square() * tradable).sum() / tradable.sum().clamp(min=1)
            penalty = ((mean_square + 1e-12).sqrt() - USUAL_POSITION).square()
            return penalty - sharpe_ratio(net_returns(position, size, payoffs))

    def samples(self, epoch: EpochMetrics) -> Tensor:
        """Each period that a member trains on holds a window for every symbol that can be traded then."""
        rows = np.diff(self.data.in_universe("train")).sum(axis=(1, 2))
        periods = [len(self.scaled_portfolio.periods_of(bounds)) for bounds in self.data.rows["train"]]
        breadth = torch.as_tensor(rows / periods)[[member.fold for member in self.members]]
        return (super().samples(epoch) * breadth).long()

    # Validation.

    def validate(self, keep_best: bool) -> Validation:
        self.end_turn()
        count = len(self.members)
        scores, improved = dict[str, Tensor](), torch.zeros(count, dtype=torch.bool)
        for member in self._members_to_validate(keep_best):
            returns = self._validation_returns(member)
            if not math.isfinite(sharpe := float(sharpe_ratio(returns))):
                if keep_best:
                    self.stop_non_finite(member)
                continue
            own = {
                "val/loss": -sharpe,
                "val/sharpe": sharpe * self.market.bars_per_year**0.5,
                "val/total_return": float((1 + returns).clamp(min=0).prod() - 1),
            }
            for name, value in own.items():
                scores.setdefault(name, torch.full((count,), torch.nan))[member] = value
            improved[member] = keep_best and self._keep_if_highest(member, sharpe, len(returns))
        return Validation(scores, improved)

    def _validation_returns(self, member: int) -> Tensor:
        """The scaled portfolio's net return in each validation period, with the member's latest weights."""
        self.use_weights(member, self.latest)
        rows = self.data.rows["validation"][self.members[member].fold]
        periods, bounds = self.scaled_portfolio.periods_of(rows), torch.as_tensor(rows, device=self.train_device)
        every, parts = torch.arange(periods.start, periods.stop, device=self.train_device), []
        for some in every.split(max(self.at_once // len(rows), SPAN)):
            decided, size, payoffs = self.scaled_portfolio.spans(some[None], bounds)
            parts.append(net_returns(self._positions_at(decided.flatten()).view_as(size), size, payoffs)[0])
        return torch.cat(parts).double()

    def _keep_if_highest(self, member: int, sharpe: float, periods: int) -> bool:
        if best := note_loss(self.host, member, -sharpe, self.epoch, self.patience):
            evidence = self.settings.evidence
            self.host.write("best_weights", member, self.host[self.latest][member])
            self.host["trade"][member] = evidence is None or (sharpe > 0 and sharpe * periods**0.5 >= evidence)
        self.after_validation(member, -sharpe)
        return best

    # What the trained members give.

    def _positions_at(self, rows: Tensor) -> Tensor:
        return self.predictions(rows)["position"]

    def positions(self, period: Period) -> Tensor:
        """The best weights' positions, padded as the simulator's rows are: [member, symbol, time]."""
        rows, real = self.market.padded_rows[period].rows()
        real &= ~self.market.fill_model.outside[rows]
        table = self.market.holdings.new_zeros(real.shape)
        for member in self.trained_members():
            table[member, real[member]] = self._positions_at(rows[member, real[member]] - 1).double()
        trades = self.host["trade"].to(table.device)[:, None, None]
        return position_if_trading(table, trades, self._market_targets) * real

    def signals(self) -> Signals:
        return Signals("exposure", self.positions("test"))

    def plan(self, period: Period) -> Tensor:
        return nearest_plan(self.positions(period), self._market_targets)[..., None].to(torch.int8)

    def test_step(self, batch: int) -> None:
        """It has no forecasts to score."""
        Model.test_step(self, batch)

    def diagnostics(self) -> Diagnostics:
        pairs = zip(self.members, self.host["trade"].tolist(), strict=True)
        members: list[dict[str, Any]] = [
            {"fold": member.fold, "seed": member.seed, "trades": trades} for member, trades in pairs
        ]
        idle = int(((self.best_epoch >= 0) & ~self.host["trade"]).sum())
        warning = (
            f"{idle} of {len(members)} members take no view, since their validation Sharpe ratio was not "
            f"model.evidence={self.settings.evidence} standard errors above zero."
        )
        return Diagnostics({"dmn": {"members": members}}, warnings=[warning] if idle else [])

    def load_predictor(self, state: MemberState, batch: InferenceBatch) -> MemberPredictor:
        self._rebuild(batch.seen_by(state), state.tensors)
        return PositionPredictor(state, self.network, self.settings.window, self.at_once, self._market_targets)
