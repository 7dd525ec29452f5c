"""Rounding the weights of all a network's linear layers to bf16 at once.

Autocast rounds each weight with a kernel of its own, and widens each gradient with another. In a small network those
are about a sixth of all the kernels in an update.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def _converted(tensors: Sequence[Tensor], kind: torch.dtype) -> tuple[Tensor, ...]:
    copies = [each.new_empty(each.shape, dtype=kind) for each in tensors]
    torch._foreach_copy_(copies, [each.contiguous() for each in tensors])
    return tuple(copies)


class _RoundTogether(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *weights: Tensor) -> tuple[Tensor, ...]:
        return _converted(weights, torch.bfloat16)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return _converted(gradients, torch.float32)


class _UsingRounded(TorchFunctionMode):
    """Swaps a weight only where autocast would have rounded it, so any other use of it stays in float32."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        super().__init__()
        self._device = weights[0].device.type
        self._rounded = dict(zip(map(id, weights), _RoundTogether.apply(*weights), strict=True))

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        is_linear = func is nn.functional.linear and torch.is_autocast_enabled(self._device)
        if is_linear and torch.get_autocast_dtype(self._device) == torch.bfloat16:
            args = [self._rounded.get(id(each), each) for each in args]
        return func(*args, **(kwargs or {}))


def with_rounded_weights(network: nn.Module) -> Callable[..., Tensor]:
    """Calls `network`, and gives what it would under bf16 autocast in fewer kernels."""
    layers = [each for each in network.modules() if type(each) is nn.Linear]
    weights = list(dict.fromkeys(each for layer in layers for each in layer.parameters() if each.requires_grad))
    if not weights:
        return network.__call__

    def run(*inputs: Tensor) -> Tensor:
        with _UsingRounded(weights):
            return network(*inputs)

    return run
