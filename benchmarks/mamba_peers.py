"""Public Mamba-2 layers, at the size of `experiment=bench_mamba2`. Prints the warm seconds of a training step.

python -m benchmarks.mamba_peers transformers|flash-linear-attention WINDOW...

They get one batch that is already on the device, and the faster of two precisions.
"""

import sys
import time

import torch
from torch import Tensor, nn

FEATURES, WIDTH, DEPTH, HEADS, STATE, BATCH = 32, 64, 6, 4, 16, 64
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def mixer(peer: str, layer: int) -> nn.Module:
    sizes = {"hidden_size": WIDTH, "num_heads": HEADS, "head_dim": 2 * WIDTH // HEADS, "state_size": STATE}
    sizes |= {"n_groups": 1, "chunk_size": 64}
    if peer == "transformers":
        from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

        return Mamba2Mixer(Mamba2Config(**sizes), layer)
    from fla.layers import Mamba2

    theirs = Mamba2(**sizes, layer_idx=layer)
    # Its own SiLU, the same function, first tunes itself over 30 configurations, which is slow.
    theirs.act = nn.functional.silu
    return theirs


class Network(nn.Module):
    def __init__(self, peer: str) -> None:
        super().__init__()
        self.embed, self.readout = nn.Linear(FEATURES, WIDTH), nn.Linear(WIDTH, 1)
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(DEPTH))
        self.mixers = nn.ModuleList(mixer(peer, layer) for layer in range(DEPTH))

    def forward(self, past: Tensor) -> Tensor:
        signal = self.embed(past).float()
        for norm, layer in zip(self.norms, self.mixers, strict=True):
            mixed = layer(norm(signal))
            signal = signal + (mixed[0] if isinstance(mixed, tuple) else mixed)
        return self.readout(signal[:, -1])


def step_seconds(peer: str, window: int, bf16: bool) -> float:
    network, past = Network(peer).to(DEVICE), torch.randn(BATCH, window, FEATURES, device=DEVICE)
    optimiser, times = torch.optim.AdamW(network.parameters(), fused=True), []
    for _ in range(10 if DEVICE == "cuda" else 1):
        began = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16, bf16):
            loss = network(past).float().square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        times.append(time.perf_counter() - began)
    return sorted(times)[len(times) // 2]


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    print(*(min(step_seconds(sys.argv[1], int(window), bf16) for bf16 in (False, True)) for window in sys.argv[2:]))
