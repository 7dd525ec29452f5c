from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from foxhunt_lit import Folds, Market, Synthetic, TradingEnv, WalkForward
from foxhunt_lit.data.bars import History, bars_per_year
from foxhunt_lit.evaluation.metrics import PortfolioReturns
from foxhunt_lit.market.account import run_account, run_accounts
from foxhunt_lit.market.actions import Decisions
from foxhunt_lit.market.environment import MarketEnvironment
from foxhunt_lit.market.fills import FillModel
from foxhunt_lit.market.playback import play_tests
from foxhunt_lit.market.protocol import Member
from tests.making import fit, small_data, ticking_martingale, tiny_ppo

MEMBERS = [Member(0, 0, 0), Member(0, 1, 0)]


@pytest.fixture(scope="module")
def data():
    """Two symbols, one of which lists late and has holes."""
    holes = np.flatnonzero(np.random.default_rng(0).random(1000) < 0.7)
    late = replace(ticking_martingale(1000, 3, seed=2), symbol="Y")[holes[holes > 520]]
    return WalkForward(History((ticking_martingale(1000, 3, seed=1), late)), Folds(count=2))


def played_by(environment, policy):
    return play_tests(environment, environment.plan(policy, environment.padded_rows["test"].rows()[0]))


def arbitrary_policy(observation):
    """Depends on the bar and on the holding."""
    code = (observation[..., 0].abs() * 1000).long() + observation[..., -5:].argmax(-1)
    return torch.stack([code % 5, code // 5 % 3, code // 15 % 3], -1)


def walk(data, period, fold, symbol):
    """The arbitrary policy through one period, a bar at a time."""
    environment = MarketEnvironment(data, Market(), [Member(0, fold, 0)], "all")
    start, stop = data.rows[period][fold, symbol]
    state, actions = torch.tensor([[[start, stop, 2, 0]]], dtype=torch.float64), []
    for _ in range(start, stop):
        actions.append(arbitrary_policy(environment.observe(state)))
        state = environment.step(state, actions[-1]).state
    target, order, urgency = torch.cat(actions)[:, 0].numpy().T
    return Decisions(0, symbol, np.arange(start, stop), 0 * target, target / 2 - 1, order, urgency)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"actions": "target", "episode_length": 20}])
def test_gymnasium_accepts_the_environment(options):
    environment = TradingEnv(small_data(), **options)
    check_env(environment, skip_render_check=True)
    assert environment.action_space.n == (5 if options else 45)


def test_rewards_are_the_ledgers_net_returns_and_the_period_ends_in_truncation():
    data, market = WalkForward(History((ticking_martingale(600, 3, seed=0),))), Market()
    environment, rows = TradingEnv(data, market), np.arange(*data.rows["train"][0, 0])
    environment.reset(seed=0)
    actions = np.random.default_rng(0).integers(0, 45, len(rows))
    _, rewards, terminated, truncated, _ = zip(*map(environment.step, actions), strict=True)

    decisions = Decisions(0, 0, rows, 0 * rows, actions // 9 / 2 - 1, actions // 3 % 3, actions % 3)
    np.testing.assert_allclose(rewards, run_account(FillModel(data.history, market), decisions).net, atol=1e-15)
    assert not any(terminated)
    assert np.flatnonzero(truncated).tolist() == [len(rows) - 1]
    with pytest.raises(ResetNeeded):
        environment.step(0)


def test_episodes_start_anywhere_in_a_members_training_rows_and_end_within_them(data):
    noise = torch.rand(2, 20_000, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    for fold, states in enumerate(MarketEnvironment(data, Market(), MEMBERS).reset(noise).long()):
        training = {row for start, stop in data.rows["train"][fold] for row in range(start, stop)}
        assert set(states[:, 0].tolist()) == training
        assert all(set(range(row, end)) <= training for row, end in states[:500, :2].tolist())


def test_validation_scores_what_the_ledger_would(data):
    environment = MarketEnvironment(data, Market(), MEMBERS, "all")
    scores = environment.validate(arbitrary_policy)
    mix = PortfolioReturns.of(
        run_accounts(environment.fill_model.on_host, [walk(data, "validation", 1, symbol) for symbol in range(2)])
    )
    # The purge takes nothing from the first symbol, so the mix has a bar for every time of the period.
    expected = mix.metrics(bars_per_year(data.history.timeline))
    assert scores["sharpe"][1] == pytest.approx(expected["sharpe"], rel=1e-9)
    assert scores["total_return"][1] == pytest.approx(expected["total_return"], rel=1e-9)


def test_playing_the_tests_in_one_batch_decides_as_a_bar_at_a_time_does(data):
    environment = MarketEnvironment(data, Market(), MEMBERS, "all")
    for played in played_by(environment, arbitrary_policy)[0]:
        walked = walk(data, "test", 0, played.symbol)
        for part in ("row", "target", "order", "urgency"):
            np.testing.assert_array_equal(getattr(played, part)[played.fold == 0], getattr(walked, part))
        assert (np.diff(played.row) == 1).all()


def test_a_holding_carries_across_folds_even_where_flat_is_not_a_target():
    def buy_first_then_keep(observation):
        kept = observation[..., -3:].argmax(-1).clamp(max=1) * (observation[..., -1] == 0)
        return torch.stack([torch.ones_like(kept[0]), kept[1]])[..., None]

    environment = MarketEnvironment(small_data(), Market(targets=(-1, 1)), MEMBERS)
    ((decisions,),) = played_by(environment, buy_first_then_keep)
    assert set(decisions.fold) == {0, 1}
    assert (decisions.target == 1).all()


def test_a_policy_that_never_trades_scores_zero(data):
    scores = MarketEnvironment(data, Market(), MEMBERS).validate(lambda seen: torch.full_like(seen[..., :1], 2))
    assert scores["sharpe"].tolist() == scores["total_return"].tolist() == [0, 0]


def test_a_first_symbol_that_lists_during_the_tests_is_traded_from_then_on():
    late, usual = Synthetic(bars=1000, symbols=2).load().symbols
    model = fit(tiny_ppo(), WalkForward(History((late[850:], usual)), Folds(count=2)))
    assert [len(decisions.row) for decisions in model.decisions()[0]] == [149, 400]


def test_a_plan_is_the_policys_action_on_every_row_though_padding_is_skipped():
    history = Synthetic(bars=900, symbols=3).load()
    environment = MarketEnvironment(WalkForward(history, Folds(count=2)), Market(), [Member(0, 0, 0), Member(1, 1, 0)])
    rows = environment.padded_rows["validation"].rows()[0]
    stops = rows[..., :1] + torch.tensor([[40, 3, 0], [7, 7, 20]])[..., None]
    rows, count = rows.minimum(stops), len(environment.holdings)

    def policy(observation):
        return ((100 * observation[..., :1]).long() + observation[..., -count:].argmax(-1, keepdim=True)) % count

    row, holding = torch.broadcast_tensors(rows.flatten(1)[..., None], torch.arange(count))
    wanted = policy(environment._observe(row.flatten(1), holding.flatten(1))).view(*rows.shape, count, 1)
    assert wanted.unique().numel() == count
    assert torch.equal(environment.plan(policy, rows).long(), wanted)


@pytest.mark.parametrize("settings", [{}, {"fill": "same_close"}, {"contracts": 2, "capital": 1e5, "multiplier": 5}])
def test_tensors_and_arrays_price_every_order_alike_to_the_last_bit(data, settings):
    fills = MarketEnvironment(data, Market(**settings), MEMBERS).fill_model
    row, side, order, urgency = np.ix_(np.arange(1, len(fills.prices)), [-1, 1], range(3), range(3))
    for method, parts in (("fill", (row, side, order, urgency)), ("expected_cost", (row,)), ("cost_at_close", (row,))):
        on_tensors = getattr(fills, method)(*map(torch.from_numpy, parts))
        np.testing.assert_array_equal([each.numpy() for each in on_tensors], getattr(fills.on_host, method)(*parts))
