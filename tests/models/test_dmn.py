"""The deep momentum network: the returns that it is trained on, what it learns, and how it is used."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foxhunt_lit import DMN, Ensemble, Folds, InputError, Synthetic, WalkForward
from foxhunt_lit.data.bars import FIELDS, History
from foxhunt_lit.datamodule.scaling import Scaler
from foxhunt_lit.market.account import run_accounts
from foxhunt_lit.market.playback import as_decisions
from foxhunt_lit.market.protocol import Member
from foxhunt_lit.market.simulator import Simulator
from foxhunt_lit.models.inference import InferenceBatch, MemberState
from foxhunt_lit.models.momentum.returns import ScaledPortfolio, net_returns, sharpe_ratio
from foxhunt_lit.portfolio.backtest import account_metrics
from foxhunt_lit.settings import build
from tests.making import ONE_BP, SMALLEST, fit, market_with, ragged_panel, small_data, smallest

BRIEF = {"steps_per_epoch": 2048, "batch_size": 128, "lr": 0.01}


def ragged_history(seed=0, **options):
    return History(tuple(ragged_panel(np.random.default_rng(seed), 5, 400, **options)))


def scaled_returns(simulator, bounds, by_row):
    """The net returns within `bounds` of the positions that are decided at each row's close."""
    portfolio = ScaledPortfolio(simulator)
    periods = portfolio.periods_of(bounds)
    decided, size, payoffs = portfolio.spans(torch.tensor([periods]), torch.as_tensor(bounds))
    return net_returns(by_row[decided], size, payoffs)[0].double()


def t_statistic(model):
    """Of the test periods' returns in the simulator's own account."""
    history = model.data.history
    years = sum(len(fold.test) for fold in model.data.folds) / history.periods_per_year
    return account_metrics(model.market.fill_model.on_host, model.decisions()[0])["sharpe"] * years**0.5


@pytest.mark.parametrize("fill", ["next", "same_close"])
@pytest.mark.parametrize("staggered", [False, True])
def test_it_is_trained_on_the_returns_that_the_account_would_have(fill, staggered):
    data = WalkForward(ragged_history(staggered=staggered), Folds(count=1))
    market = market_with(fee_bps=60, half_spread_bps=20, carry_short=1.0, fill=fill)
    simulator = Simulator(data, market, [Member(0, 0, 0)])
    rows, real = simulator.padded_rows["test"].rows()
    # The account starts flat. It also closes a series that ends, which no training or validation period holds.
    wanted = 0.01 * torch.randn(len(data.features), generator=torch.Generator().manual_seed(0))
    for (start, _), stop in zip(data.rows["test"][0], data.history.offsets[1:], strict=True):
        wanted[start - 20 : start] = wanted[stop - 8 : stop] = 0
    ours = scaled_returns(simulator, data.rows["test"][0], wanted).numpy()

    weights = (wanted[rows - 1] * ScaledPortfolio(simulator)._size[rows] * real).double()
    (decisions,) = as_decisions(simulator, weights, None)
    (account,) = run_accounts(simulator.fill_model.on_host, [replace(each, as_weights=True) for each in decisions])
    # The account's weights drift with prices, by a few per cent a bar here.
    assert np.std(ours - account.returns) < 0.06 * np.std(account.returns)
    assert ours.sum() == pytest.approx(account.returns.sum(), rel=0.03)


@pytest.mark.parametrize(("fill", "first_earned"), [("next", 2), ("same_close", 1)])
def test_a_position_does_not_earn_the_move_into_its_own_fill(fill, first_earned):
    (bars,) = Synthetic(edge="none", bars=2000).load().symbols
    closes = replace(bars, open=bars.close, high=bars.close, low=bars.close, prices="closes")
    data = WalkForward(History((closes,)), Folds(count=1))
    simulator = Simulator(data, market_with(fill=fill), [Member(0, 0, 0)])
    for ahead in range(4):
        foresight = simulator.fill_model.move.sign().roll(-ahead).float()
        sharpe = sharpe_ratio(scaled_returns(simulator, data.rows["train"][0], foresight))
        assert sharpe > 1 if ahead == first_earned else abs(sharpe) < 0.12


def test_calm_and_volatile_symbols_carry_the_same_risk():
    data = small_data(folds=1, edge="trend", strength=0, symbols=4, bars=3000)
    simulator, risks = Simulator(data, market_with(), [Member(0, 0, 0)]), []
    for first, stop in zip(data.history.offsets, data.history.offsets[1:], strict=False):
        alone = torch.zeros(len(data.features))
        alone[first:stop] = 1
        risks.append(float(scaled_returns(simulator, data.rows["train"][0], alone).std()))
    assert np.array(risks) * data.history.periods_per_year**0.5 == pytest.approx(0.05, rel=0.12)


@pytest.mark.parametrize(("strength", "least", "most"), [(0.2, 6, np.inf), (0, -3, 2)])
def test_it_learns_a_planted_trend_and_earns_nothing_on_noise(strength, least, most):
    data = small_data(1, edge="trend", strength=strength, memory=120, bars=2500, symbols=8, volatility_bps=200)
    model = fit(DMN(market=ONE_BP, evidence=None, **BRIEF), data, epochs=4)
    assert least < t_statistic(model) < most


def test_higher_costs_lower_its_turnover():
    data = small_data(1, edge="returns", strength=0.3, memory=2, bars=2000, symbols=4)
    models = (fit(DMN(market=market_with(fee_bps=fee), evidence=None, **BRIEF), data, 4) for fee in (0, 20))
    free, costly = (float(model.signals().value.diff().abs().mean()) for model in models)
    assert costly < 0.5 * free


def test_a_member_stays_flat_without_evidence_and_says_so():
    model = fit(smallest("dmn", evidence=5.0), small_data(edge="none"))
    assert not model.signals().value.any()
    assert "2 of 2 members take no view" in model.diagnostics().warnings[0]


def test_later_bars_change_no_position_before_them_on_a_ragged_panel():
    history = ragged_history()
    cut = history.timeline[300]

    def rewritten(bars):
        factor = np.where(bars.time > cut, np.random.default_rng(1).lognormal(0, 0.05, len(bars)), 1)
        changed = {name: getattr(bars, name) * factor for name in FIELDS}
        return replace(bars, **changed, universe=bars.universe | (bars.time > cut))

    first, second = (
        fit(smallest("dmn", evidence=None), WalkForward(each, Folds(count=2)))
        for each in (history, History(tuple(map(rewritten, history.symbols))))
    )
    rows, real = first.market.padded_rows["test"].rows()
    before = real & torch.from_numpy(history.column("time") <= cut)[rows - 1]
    one, other = first.signals().value, second.signals().value
    assert one[before].any()
    assert torch.equal(one[before], other[before])
    assert not torch.equal(one, other)
    assert not one[first.market.fill_model.outside[rows]].any()


@pytest.mark.parametrize("body", ["mlp", "lstm", "attention"])
def test_each_body_learns_and_predicts_the_positions_of_its_test(body):
    data = small_data(1, strength=0.6, memory=3, symbols=2)
    model = fit(DMN(market=market_with(targets=(0, 0.5, 1)), body=body, window=4, **BRIEF), data, epochs=3)
    position, (decisions,) = model.signals().value.flatten(), model.decisions()
    assert t_statistic(model) > 3
    assert 0 <= position.min() < 0.1 < 0.9 < position.max() <= 1
    assert len(position.unique()) > 100
    targets = np.concatenate([each.target for each in decisions])
    assert set(targets) == {0, 0.5, 1}
    assert np.abs(targets - position.numpy()).max() <= 0.25

    tensors = {name: values[0] for name, values in model.export_state().items()}
    state = MemberState(data.feature_names, Scaler(data.scaler.mean, data.scaler.gain), tensors, {})
    rows = torch.as_tensor(data.rows_seen("test", 0))
    batch = InferenceBatch(data.history, data.feature_names, data.features, rows, lambda: torch.zeros(len(rows)))
    live = DMN(**model.hparams).load_predictor(state, batch).predict(batch)
    np.testing.assert_allclose(live.forecasts["position"], position, atol=1e-6)
    assert np.array_equal(live.plan[:, 0, 0] / 2, targets)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen.append((function.overloadpacket.__name__, getattr(result, "shape", None)))
        return result


def test_an_update_has_fixed_shapes_and_never_waits_for_the_host():
    model = fit(smallest("dmn"), WalkForward(ragged_history(), Folds(count=2)), epochs=1)
    traces = []
    # A graph is captured on periods that are all zero.
    for periods in (*model._rows_of(1, 2), torch.zeros(model.settings.batch_size, dtype=torch.long)):
        with Operations() as operations:
            loss = model.loss(model.batch(periods))
            gradients = torch.autograd.grad(loss, list(model.network.parameters()))
        assert all(each.isfinite().all() for each in gradients)
        traces.append(operations.seen)
    assert traces[0] == traces[1] == traces[2]
    assert not {name for name, _ in traces[0]} & {"_local_scalar_dense", "nonzero", "lift_fresh"}


def test_it_joins_an_ensemble():
    model = Ensemble(market=ONE_BP, models=["dmn", "linear"], settings={"dmn": SMALLEST["dmn"]})
    fit(model, small_data(strength=0.6, memory=3), epochs=6)
    assert (model.weights > 0).all()
    assert t_statistic(model) > 3


@pytest.mark.parametrize("settings", [{"horizons": [5]}, {"micro_batch": 16}, {"batch_size": 100}], ids=str)
def test_settings_that_it_cannot_honour_are_refused(settings):
    with pytest.raises(InputError, match=f"model.{next(iter(settings))}"):
        build(DMN, settings, "model")
