"""Choosing the device, aloud, and tuning the process for it."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from foxhunt_lit.compute import installation
from foxhunt_lit.compute.allocator import keep_freed_memory
from foxhunt_lit.compute.cards import Cards
from foxhunt_lit.compute.installation import Fault
from foxhunt_lit.errors import InputError
from foxhunt_lit.notices import counted


@dataclass(frozen=True)
class Device:
    """Where a run trains: `accelerator` is cpu or cuda, `index` is the GPU's, and `name` is for display."""

    accelerator: str
    name: str
    index: int = 0
    warnings: tuple[str, ...] = ()


def choose_device(accelerator: str, index: int = 0) -> Device:
    """`accelerator` is auto, cpu, gpu or cuda. A GPU that was asked for is never replaced by the CPU."""
    cpu = counted(torch.get_num_threads(), "thread")
    if accelerator == "cpu":
        return Device("cpu", cpu)
    if not torch.cuda.is_initialized() and torch.version.cuda:
        # CUDA reads this as it starts. With its default of 8 queues, members that train at once wait for each other.
        os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    with Cards() as seen:
        cards, driver = list(seen.describe().values()), seen.driver_major
    obstacle = cuda_obstacle(index)
    if obstacle is None:
        faults = installation.mixed(installation.loaded_libraries(), "loaded")
    else:
        faults = installation.incompatibilities(driver, cards) if cards else []
        faults = faults or [Fault(seen.fault or obstacle, "run `foxhunt doctor --require-gpu`")]
    if not faults:
        doubts = installation.mixed(installation.installed_libraries(), "installed")
        return Device("cuda", torch.cuda.get_device_name(index), index, tuple(map(str, doubts)))
    if accelerator != "auto":
        raise InputError(
            f"trainer.accelerator={accelerator}, but no GPU can be used: {faults[0]}\nOr pass trainer.accelerator=cpu."
        )
    named = f" ({cards[0].name})" if cards else ""
    unused = (f"training on the CPU, though there is a card{named}: {faults[0]}",) if cards or seen.fault else ()
    return Device("cpu", cpu, warnings=unused)


def cuda_obstacle(index: int) -> str | None:
    """Why torch cannot use the GPU `index`, or None if it can."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            if complaints:
                return str(complaints[0].message).splitlines()[0]
            if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
                return f"CUDA sees no card, with CUDA_VISIBLE_DEVICES={visible!r}"
            return f"CUDA {torch.version.cuda} finds no card with a working driver"
        if index >= torch.cuda.device_count():
            return f"there is no card {index}; CUDA sees {torch.cuda.device_count()}"
        try:
            # A card too old or too new for this build is listed as available, and fails at its first kernel.
            torch.ones(2, device=f"cuda:{index}").sum().item()
        except RuntimeError as error:
            return str(error).splitlines()[0]
    return None


def tune_process(device: Device) -> None:
    """Sets the matmul precision and the allocator for `device`. Both apply to the whole process."""
    if device.accelerator == "cuda":
        torch.set_float32_matmul_precision("high")
        return
    _prefer_onednn()
    keep_freed_memory()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Within the block, torch computes on `count` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def feeding_a_gpu(device: Device, uses_host_threads: bool) -> Iterator[None]:
    """On a GPU, keeps other threads from holding up the one that starts kernels.

    Each torch call gives up Python's lock, and by default then waits up to 5 ms to have it back from a thread that
    logs or saves. Waking torch's own threads can take as long, which is far more than they save on a small copy.
    """
    if device.accelerator != "cuda":
        yield
        return
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, 5e-5))
    try:
        with torch_threads(torch.get_num_threads() if uses_host_threads else 1):
            yield
    finally:
        sys.setswitchinterval(interval)


@contextmanager
def keeping_algorithm_choice() -> Iterator[None]:
    """Undoes the Trainer's `deterministic` and `benchmark`, which would otherwise reach the process's next run."""
    strict, benchmark = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        now = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        # The setter imports torch's compiler, which takes a second or more.
        if now != (strict, warn_only):
            torch.use_deterministic_algorithms(strict, warn_only=warn_only)


@contextmanager
def keeping_torch_state() -> Iterator[None]:
    """Restores torch's random number generators, and the matmul precision that `tune_process` sets."""
    backends = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]
    precisions = [backend.fp32_precision for backend in backends]
    try:
        overall = torch.get_float32_matmul_precision()
    except RuntimeError:
        # torch refuses to give the overall setting once a backend's own has been set, which leaves it at its default.
        overall = "highest"
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


def _prefer_onednn() -> None:
    """oneDNN multiplies matrices twice as fast as MKL on recent AMD processors.

    torch hands it float32 products only when allowed to round them to bf16, which it does on some processors and
    not on others. So the permission stands only where a trial product comes out as exact as before.
    """
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    trial = torch.linspace(0, 1000, 2 * 128 * 128).sin().view(2, 128, 128)
    if (trial @ trial - trial.double() @ trial.double()).abs().max() > 1e-4:
        matmul.fp32_precision = before
