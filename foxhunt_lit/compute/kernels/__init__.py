"""Triton kernels, each standing in for a plain function that it is tested against.

Only the modules within need Triton. Products are TF32, or bf16 where asked, and sums are float32.
"""

from functools import cache

import torch

from foxhunt_lit.compute.capture import why_not_compile
from foxhunt_lit.terminal import first_line


@cache
def why_no_kernels(device: torch.device) -> str | None:
    """What keeps them from running on a device, if anything."""
    if device.type != "cuda":
        return "kernels need a CUDA card"
    if obstacle := why_not_compile(device):
        return obstacle
    try:
        from foxhunt_lit.compute.kernels.optimiser import shrink_inputs

        with torch.cuda.device(device):
            shrink_inputs(torch.ones(1, 16, device=device), torch.zeros(1, 1, device=device), 4, 4)
    # Triton builds its launcher with the host's C compiler and Python headers, and fails in their words.
    except Exception as error:
        return f"Triton cannot build a kernel here: {first_line(error)}"
    return None
