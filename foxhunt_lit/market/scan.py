"""A parallel prefix scan, which follows a long chain of steps in logarithmic depth instead of a Python loop."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from foxhunt_lit.market.arrays import Array, library_of

if TYPE_CHECKING:
    from torch import Tensor

Join = Callable[[Array, Array], Array]


def scan(steps: Array, start: Array, apply: Join[Array], compose: Join[Array]) -> Array:
    """The state before each step: [lane, time, ...], [lane, 1] -> [lane, time].

    `apply(step, state)` takes a step, and `compose(first, second)` makes one step of two.
    """
    xp, pairs = library_of(steps), steps.shape[1] // 2
    if pairs == 0:
        return start
    first, second, left_over = steps[:, : 2 * pairs : 2], steps[:, 1::2], steps[:, 2 * pairs :]
    before_pair = scan(xp.concatenate([compose(first, second), left_over], 1), start, apply, compose)
    states = xp.empty(steps.shape[:2], dtype=start.dtype, device=start.device)
    states[:, ::2] = before_pair
    states[:, 1::2] = apply(first, before_pair[:, :pairs])
    return states


def follow_table(after: "Tensor", start: "Tensor") -> "Tensor":
    """The state before each step, where `after[lane, time, state]` names the next state."""
    return scan(
        after,
        start,
        apply=lambda step, state: step.gather(-1, state[..., None])[..., 0],
        compose=lambda first, second: second.gather(-1, first),
    )
