import pytest
import torch

from foxhunt_lit.compute import streams
from foxhunt_lit.compute.network import MLP
from foxhunt_lit.compute.optimiser import AdamState, adam_step

KEYS = streams.derive(torch.arange(3), 0)


def fresh(weights):
    count = torch.zeros(len(weights), 1)
    return AdamState(weights.clone(), torch.zeros_like(weights), torch.zeros_like(weights), count, count == 0)


def test_streams_are_uniform_and_independent_across_members_positions_and_counters():
    now, later = (streams.uniform(streams.derive(KEYS, counter), 50_000) for counter in (0, 1))
    series = torch.cat([now, later, now.roll(1, 1)])
    assert (series.corrcoef() - torch.eye(9)).abs().max() < 0.02
    assert torch.histc(now, 10, 0, 1).sub(15_000).abs().max() < 500


def test_keys_of_different_seeds_and_folds_differ():
    seed, fold = torch.cartesian_prod(torch.arange(100), torch.arange(100)).T
    assert len(streams.derive(seed, fold).unique()) == 10_000


def test_a_permutation_has_every_index_once():
    order = streams.permutation(KEYS, 100)
    assert (order.sort().values == torch.arange(100)).all()
    assert (order[0] != order[1]).any()


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_each_member_computes_what_a_plain_network_does(activation):
    network, inputs = MLP((3, 5, 2), activation), streams.normal(KEYS, 4, 3).float()
    weights = streams.normal(streams.derive(KEYS, 1), network.size).float()
    plain = torch.nn.Sequential(
        torch.nn.Linear(3, 5), torch.nn.ReLU() if activation == "relu" else torch.nn.Tanh(), torch.nn.Linear(5, 2)
    )
    torch.nn.utils.vector_to_parameters(weights[1], plain.parameters())
    torch.testing.assert_close(network(weights, inputs)[1].T, plain(inputs[1]))


def test_shrinking_removes_a_weak_input_and_only_dents_a_strong_one():
    network = MLP((2, 2, 1), "relu")
    weights = torch.ones(1, network.size)
    weights[0, :4] = torch.tensor([1, 0.05, -1, 0.05])
    network.shrink_inputs(weights, torch.tensor([[0.1]]))
    assert weights[0, :5].tolist() == pytest.approx([0.9, 0, -0.9, 0, 1])


def test_each_member_steps_as_torchs_adamw_with_its_own_rate_and_clip():
    start, rates = streams.normal(KEYS, 6).float(), torch.tensor([[0.1], [0.01], [0.001]])
    state, plain = fresh(start), start[1].clone().requires_grad_()
    optimiser = torch.optim.AdamW([plain], lr=0.01, weight_decay=0.3)
    for step in range(20):
        gradient = streams.normal(streams.derive(KEYS, step), 6).float()
        adam_step(state, gradient, rates, torch.tensor(0.3), torch.tensor(2.0))
        plain.grad = gradient[1].clone()
        torch.nn.utils.clip_grad_norm_(plain, 2.0)
        optimiser.step()
    torch.testing.assert_close(state.weights[1], plain.detach())


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_non_finite_gradient_stops_its_member_for_good(poison, traced):
    step = torch.compile(adam_step, fullgraph=True, backend="eager") if traced else adam_step
    state, numbers = fresh(torch.ones(2, 3)), torch.tensor([0.1, 0.1, 1.0])
    step(state, torch.tensor([[1.0, 1, 1], [1, poison, 1]]), *numbers)
    step(state, torch.ones(2, 3), *numbers)
    assert state.healthy[:, 0].tolist() == [True, False]
    assert (state.weights[0] < 0.9).all()
    assert (state.weights[1] == 1).all()
