import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from foxhunt_lit.compute.rounded_weights import with_rounded_weights


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.rounded = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Linear(7, 7, bias=False))
        self.exact, self.unused = nn.Linear(7, 3), nn.Linear(2, 2)

    def forward(self, inputs):
        hidden = self.rounded(inputs).float() + self.rounded[0].bias
        with torch.autocast("cpu", enabled=False):
            return self.exact(hidden)


class CountCasts(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function is torch.ops.aten._to_copy.default
        return function(*args, **(kwargs or {}))


def test_outputs_and_gradients_are_those_of_autocast_in_fewer_casts():
    torch.manual_seed(0)
    network, inputs, results, casts = Mixed(), torch.randn(9, 5), [], []
    for run in (network, with_rounded_weights(network)):
        with CountCasts() as counter:
            with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
                output = run(inputs)
            gradients = torch.autograd.grad(output.square().sum(), list(network.parameters()), materialize_grads=True)
        results.append((output, gradients))
        casts.append(counter.count)
    torch.testing.assert_close(*results, atol=0, rtol=0)
    assert casts[1] == casts[0] - 6
