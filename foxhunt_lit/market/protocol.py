"""What an agent sees of its world. The market is one such world; CartPole, in the tests, is another."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor

Policy = Callable[[Tensor], Tensor]
"""From observations to actions: [member, n, feature] -> [member, n, part]."""


class Member(NamedTuple):
    """One of the models that train side by side."""

    trial: int
    fold: int
    seed: int


class Step(NamedTuple):
    """`mattered` marks, for each part of the action, whether it could have had any effect."""

    state: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    mattered: Tensor


class Environment(Protocol):
    """Pure, fixed-shape functions of a compact state, [member, n, field], none of which waits for the host."""

    observation_size: int
    noise_size: int
    choices: Mapping[str, tuple[str, ...]]
    """Each part of an action, with a name for each of its choices."""
    reward_scale: Tensor
    """Brings rewards to about unit size: [member, 1]."""
    objective: str
    """The score from `validate` by which a member's best weights are chosen."""

    def reset(self, noise: Tensor) -> Tensor:
        """Starting states, from uniform numbers: [member, n, noise_size] -> [member, n, field]."""

    def observe(self, state: Tensor) -> Tensor: ...

    def step(self, state: Tensor, action: Tensor) -> Step:
        """The state that comes back is the one reached, even if the episode ends there."""

    def validate(self, policy: Policy) -> dict[str, Tensor]:
        """Scores on data that training does not see, each [member]."""


@runtime_checkable
class HasGoals(Protocol):
    """An environment that hindsight can be used on. Its steps must be the same whenever they are taken again."""

    def aiming_for(self, state: Tensor, reached: Tensor) -> Tensor:
        """`state`, had its goal been what the state `reached` achieved."""
