"""Giving each member random numbers of its own, in code that draws from torch's global generator."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import torch
from torch import Tensor

from foxhunt_lit.compute import streams
from foxhunt_lit.market.protocol import Member

FIRST_WEIGHTS, ROWS, NOISE, ANOTHER_DRAW = range(4)


@lru_cache(maxsize=4096)
def member_key(member: Member, *purpose: int) -> Tensor:
    """It is remembered, since every trial of a study asks for the same keys. Do not change it in place."""
    return streams.derive(torch.tensor([member.seed]), member.fold, *purpose)


def member_seed(member: Member, *purpose: int) -> int:
    return int(member_key(member, *purpose)) % 2**63


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the generators of the CPU and of `device`, and puts the caller's back afterwards."""
    cards = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(cards):
        torch.default_generator.manual_seed(seed)
        for card in cards:
            torch.cuda.default_generators[card.index].manual_seed(seed)
        yield
