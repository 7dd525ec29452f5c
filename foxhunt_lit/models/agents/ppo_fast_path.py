"""When PPO's rollout and update can run as Triton kernels, and how those are put in place and checked."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from foxhunt_lit.compute.adam_state import AdamState
from foxhunt_lit.compute.kernels.verification import KernelCheck, Mismatch, Noise, require_near, tolerance
from foxhunt_lit.compute.optimiser import adam_step
from foxhunt_lit.market.settings import Market
from foxhunt_lit.models.agents.actor_critic import Experience, Rollout
from foxhunt_lit.models.agents.fast_path import FastPath, numbers_for_a_check, unmet_needs
from foxhunt_lit.models.optimiser_check import Step, compare_steps

# Within these, a layer fits the registers and shared memory of any GPU that has Triton.
KERNEL_WIDTH, KERNEL_TARGETS = 128, 26
CHECKED_BARS = 4096


class PPOFastPath(FastPath):
    def kernels(self, settings: Any) -> tuple[tuple[str, ...], str | None]:
        shared, _ = super().kernels(settings)
        needs = {
            "the market as its environment": settings.environment is None,
            "model.reward=net": settings.reward == "net",
            "model.depth=2": settings.depth == 2,
            f"a model.width of at most {KERNEL_WIDTH}": settings.width <= KERNEL_WIDTH,
            f"at most {KERNEL_TARGETS} market.targets": len((settings.market or Market()).targets) <= KERNEL_TARGETS,
        }
        return (shared, reason) if (reason := unmet_needs("PPO", needs)) else ((*shared, "rollout", "update"), None)

    def apply(self, agent: Any) -> None:
        if "update" in agent.kernels:
            from foxhunt_lit.models.agents.ppo_kernels import KernelSteps

            agent.steps = KernelSteps(agent.market, agent.networks, agent.updates, agent.bf16)
            agent.score_weights = agent.steps.validate

    def rehearse(self, agent: Any) -> None:
        # These are PPO's own methods, since a subclass's may have side effects.
        self.algorithm.collect(agent)
        self.algorithm.learn(agent)
        agent.steps.plan(agent.judged_weights)

    def update_check(self, agent: Any) -> KernelCheck:
        settings, market = agent.settings, agent.market
        sizes = len(agent.members), settings.environments, settings.rollout_steps, settings.batch_size
        shape = agent.steps.shape, sizes, market.compounds, market.closing is None
        return KernelCheck(("rollout", "update"), shape, partial(_compare, agent))


def _compare(agent: Any) -> None:
    plain, noise = agent.plain_steps(lambda function: function, adam_step), Noise(agent.train_device)
    # An untrained policy is the same everywhere, which would hide a fault.
    weights = agent.weights.detach() + noise.like(agent.weights, agent.settings.width)
    rollouts = _compare_rollouts(agent, plain, weights, noise)
    _compare_gradients(agent, plain, weights, rollouts, noise)
    _compare_plans(agent, weights)

    numbers = numbers_for_a_check(agent)

    def step_with(steps: Any) -> Step:
        def step(state: AdamState, gradient: Tensor) -> tuple[Tensor, Tensor]:
            read = steps.readable(state.weights)
            if read is not state.weights:
                # A copy that the step failed to write would otherwise still be nearly right.
                read.zero_()
            return steps.step_down(state, gradient, numbers), read.clone()

        return step

    compare_steps(step_with(agent.steps), step_with(plain), weights)


def _compare_rollouts(agent: Any, plain: Any, weights: Tensor, noise: Noise) -> tuple[Rollout, Rollout]:
    length, members, environments = agent.settings.rollout_steps, len(weights), agent.settings.environments
    # These are so far apart that rounding in the logits cannot change a choice.
    gumbels = 1000 * noise(length, members, sum(agent.sizes), environments).argsort(2).float().contiguous()
    starts, states = agent.starts(0, length), (agent.state.clone(), agent.state.clone())
    found, wanted = (
        steps.roll_out(weights, state, gumbels, starts)
        for steps, state in zip((agent.steps, plain), states, strict=True)
    )
    require_near("the last state", *states, 1e-9)
    for name in ("action", "mattered", "reward", "terminated", "truncated"):
        require_near(f"the rollout's {name}", getattr(found, name), getattr(wanted, name), 1e-9)
    for name in ("log_prob", "value", "next_value"):
        require_near(f"the rollout's {name}", getattr(found, name), getattr(wanted, name), tolerance(agent.bf16))

    advantage, carried = noise(members, length, environments), noise(members, length, environments).sigmoid()
    agent.steps.carry_back(own := advantage.clone(), carried)
    plain.carry_back(advantage, carried)
    require_near("the advantage", own, advantage, 1e-3)
    return found, wanted


def _compare_gradients(
    agent: Any, plain: Any, weights: Tensor, rollouts: tuple[Rollout, Rollout], noise: Noise
) -> None:
    numbers = agent.member_settings | {"clip": torch.full_like(agent.member_settings["clip"], 0.3)}
    draws, advantage = noise(*rollouts[1].value.shape), 1 + noise.like(rollouts[1].value)
    # Some ratios are clipped, and all are clear of the edges, where rounding would switch a gradient on or off.
    log_prob = rollouts[1].log_prob + draws.sign() * torch.where(draws.abs() > 1, 0.7, 0.1)
    rows, results = agent.minibatches(agent.random_key())[0], []
    for steps, rollout in zip((agent.steps, plain), rollouts, strict=True):
        parts = (
            rollout.observation,
            rollout.action,
            rollout.mattered,
            log_prob,
            advantage,
            rollouts[1].value + advantage,
        )
        results.append(
            steps.gradient(steps.readable(weights), Experience(*(each.flatten(0, 1) for each in parts)), rows, numbers)
        )
    (found, figures), (wanted, wanted_figures) = results
    pieces = [*agent.networks.actor.pieces, *agent.networks.critic.pieces]
    require_near("the gradient", found, wanted, tolerance(agent.bf16), pieces)
    require_near("the loss", figures.mean(-1), wanted_figures, tolerance(agent.bf16))
    spare = AdamState._make(each.clone() for each in agent.adam_state)
    norm = agent.steps.step_down(spare, found, numbers_for_a_check(agent))
    require_near("the gradient's norm", norm, found.norm(dim=1), 1e-3)


def _compare_plans(agent: Any, weights: Tensor) -> None:
    rows = agent.market.padded_rows["validation"].rows()[0].flatten(1)[:, None, :CHECKED_BARS]
    found, wanted = agent.steps.plan(weights).flatten(1, 2), agent.market.plan(partial(agent.act, weights), rows)[:, 0]
    if (share := float((found[:, :CHECKED_BARS] != wanted).float().mean())) > tolerance(bf16=False):
        raise Mismatch(f"{share:.0%} of its validation decisions differ from the plain version's")
