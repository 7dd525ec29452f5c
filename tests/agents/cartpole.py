"""CartPole-v1 (Barto, Sutton and Anderson 1983) behind the environment protocol."""

import gymnasium
import torch

from foxhunt_lit.market.protocol import Step

GRAVITY, CART, POLE, HALF_LENGTH, PUSH, TICK, TIME_LIMIT = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02, 500


class CartPole:
    """A state is (position, speed, angle, spin, steps taken)."""

    observation_size = noise_size = 4
    choices = {"push": ("left", "right")}
    objective = "return"

    def __init__(self, members, device):
        self.reward_scale = torch.full((len(members), 1), 0.05, device=device)
        self.trials = torch.rand(1, 10, 4, generator=torch.Generator().manual_seed(0)).expand(len(members), -1, -1)

    def reset(self, noise):
        return torch.nn.functional.pad(0.1 * noise.float() - 0.05, (0, 1))

    def observe(self, state):
        return state[..., :4]

    def step(self, state, action):
        position, speed, angle, spin, steps = state.unbind(-1)
        pushed = (PUSH * (2 * action[..., 0] - 1) + POLE * HALF_LENGTH * spin**2 * angle.sin()) / (CART + POLE)
        inertia = HALF_LENGTH * (4 / 3 - POLE * angle.cos() ** 2 / (CART + POLE))
        turning = (GRAVITY * angle.sin() - angle.cos() * pushed) / inertia
        sliding = pushed - POLE * HALF_LENGTH * turning * angle.cos() / (CART + POLE)
        state = state + torch.stack(
            [TICK * speed, TICK * sliding, TICK * spin, TICK * turning, torch.ones_like(steps)], -1
        )
        fallen = (state[..., 0].abs() > 2.4) | (state[..., 2].abs() > 12 * torch.pi / 180)
        return Step(
            state, torch.ones_like(position), fallen, steps + 1 >= TIME_LIMIT, torch.ones_like(action, dtype=bool)
        )

    def validate(self, policy):
        state = self.reset(self.trials)
        standing, total = torch.ones_like(state[..., 0]), 0
        for _ in range(TIME_LIMIT):
            step = self.step(state, policy(self.observe(state)))
            state, total, standing = step.state, total + standing, standing * ~step.terminated
        return {"return": total.mean(1)}


def mean_steps_in_gymnasium(model):
    real, steps = gymnasium.make("CartPole-v1"), 0
    for seed in range(20):
        (seen, _), ended = real.reset(seed=seed), False
        while not ended:
            seen, _, fell, timed_out, _ = real.step(int(model.act(model.best_weights, torch.tensor(seen)[None, None])))
            steps, ended = steps + 1, fell or timed_out
    return steps / 20
