"""Bit flipping (Andrychowicz et al. 2017) behind the environment protocol: only the exact goal is rewarded."""

import torch

from foxhunt_lit.market.protocol import Step

BITS = 12


class BitFlip:
    """A state is (bits, goal, steps taken)."""

    observation_size = noise_size = 2 * BITS
    choices = {"flip": tuple(map(str, range(BITS)))}
    objective = "solved"

    def __init__(self, members, device):
        self.reward_scale = torch.ones(len(members), 1)
        self.trials = torch.rand(1, 200, 2 * BITS, generator=torch.Generator().manual_seed(0))

    def reset(self, noise):
        return torch.nn.functional.pad(2.0 * (noise > 0.5) - 1, (0, 1))

    def observe(self, state):
        return state[..., :-1]

    def step(self, state, action):
        bits, goal, steps = state.split(BITS, -1)
        bits = bits * (1 - 2 * torch.nn.functional.one_hot(action[..., 0], BITS))
        solved = (bits == goal).all(-1)
        state = torch.cat([bits, goal, steps + 1], -1)
        return Step(state, -1.0 * ~solved, solved, steps[..., 0] + 1 >= BITS, torch.ones_like(action, dtype=bool))

    def aiming_for(self, state, reached):
        return torch.cat([state[..., :BITS], reached[..., :BITS], state[..., -1:]], -1)

    def validate(self, policy):
        state, solved = self.reset(self.trials), False
        for _ in range(BITS):
            step = self.step(state, policy(self.observe(state)))
            state, solved = step.state, step.terminated | solved
        return {"solved": solved.float().mean(1)}
