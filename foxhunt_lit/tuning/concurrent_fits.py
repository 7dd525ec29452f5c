"""Training a batch's network trials at the same time on one GPU, and keeping them ready from rung to rung.

Each trial's updates are CUDA graphs on streams of its own. While the GPU runs those, the host validates or sets up
another trial. A Trainer cannot pause in that way, so the trials are stepped directly, as an ensemble steps its models.
A trial that needs anything of a Trainer is left to train in one.
"""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from foxhunt_lit import terminal
from foxhunt_lit.compute.device import Device, feeding_a_gpu, tune_process
from foxhunt_lit.compute.graph_cache import GraphCache
from foxhunt_lit.compute.interleaving import Task, interleave
from foxhunt_lit.datamodule.walk_forward import WalkForward
from foxhunt_lit.errors import OutOfMemory
from foxhunt_lit.experiment.fit import precision_on
from foxhunt_lit.models.forecasters.repeatability import own_hooks
from foxhunt_lit.models.forecasters.replicas import ReplicatedTraining, memory_check
from foxhunt_lit.models.model import Model
from foxhunt_lit.tuning.candidate import Candidate

# The replicas of all trials together. torch has 32 streams, and each replica needs its own.
MOST_STREAMS = 24
OnTrained = Callable[[Candidate, Model | Exception], None]


@dataclass(frozen=True)
class _Batch:
    """What a batch's trials share on the GPU. No more trials are started once `has_memory` says no."""

    graphs: GraphCache
    has_memory: Callable[[], bool]


class ConcurrentFits:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._card = torch.device("cuda", device.index) if device.accelerator == "cuda" else torch.device("cpu")
        self._models: dict[int, ReplicatedTraining] = {}
        self._taking_turns: set[int] = set()
        self._batch: _Batch | None = None
        self._has_memory = True

    def advance(self, candidates: Sequence[Candidate], share: float, data: WalkForward, on_trained: OnTrained) -> None:
        """Trains those that it can up to `share` of their epochs, and gives `on_trained` each one's model or error."""
        self._release(self._models.keys() - {each.trial.number for each in candidates})
        candidates = [each for each in candidates if each.trial.number not in self._taking_turns]
        taken = [each for each in candidates if each.trial.number in self._models or _needs_no_trainer(each)]
        if not taken or not self._has_memory:
            return
        tune_process(self._device)
        data.move_to(self._card)
        if self._batch is None and self._card.type == "cuda":
            self._batch = _Batch(GraphCache(self._card, others_are_running=True), memory_check(self._card))
        streams_each = max(MOST_STREAMS // len(taken), 1)
        # Those that are ready go first, since they may have to free their memory before another can start.
        taken.sort(key=lambda each: each.trial.number not in self._models)
        try:
            with feeding_a_gpu(self._device, uses_host_threads=False):
                interleave((self._task(each, share, data, streams_each, on_trained) for each in taken), self._has_room)
        except (torch.OutOfMemoryError, OutOfMemory):
            terminal.warn("the GPU has too little memory to train trials at the same time, so they will take turns.")
            self._has_memory = False
        if not self._has_memory:
            self.close()

    def close(self) -> None:
        self._release(set(self._models))
        self._batch = None

    def _has_room(self) -> bool:
        return (self._batch is None or self._batch.has_memory()) and len(self._models) < MOST_STREAMS

    def _release(self, numbers: set[int]) -> None:
        if numbers:
            if self._batch is not None:
                # A trial that failed may still have updates in its streams.
                torch.cuda.synchronize(self._card)
            for number in numbers:
                self._models.pop(number).release()
            # A model and its replicas refer to each other.
            gc.collect()
            torch.cuda.empty_cache()

    def _task(self, candidate: Candidate, share: float, data: WalkForward, streams: int, on_trained: OnTrained) -> Task:
        number = candidate.trial.number
        try:
            if (model := self._models.get(number) or self._set_up(candidate, data)) is None:
                return
            self._models[number] = model
            if self._batch is not None:
                # Blocks of equal size leave no replica idle.
                blocks = -(-len(model.members) // streams)
                model.add_replicas(-(-len(model.members) // blocks), others_are_running=True)
            epochs = range(len(candidate.history), candidate.last_epoch(share))
            yield from _train(model, epochs, candidate.config.trainer.check_val_every_n_epoch)
            on_trained(candidate, model)
        except (torch.OutOfMemoryError, OutOfMemory, torch.AcceleratorError):
            raise
        except Exception as error:
            on_trained(candidate, error)
        if candidate.failure or not self._has_room():
            self._release(self._models.keys() & {number})

    def _set_up(self, candidate: Candidate, data: WalkForward) -> ReplicatedTraining | None:
        """The trial's model where the last rung left it, or None if it cannot train beside others."""
        model, trainer = candidate.config.build_model(), candidate.config.trainer
        assert isinstance(model, ReplicatedTraining)
        model.prepare(data, self._card, trainer.max_epochs, precision_on(self._device, trainer))
        model.is_prepared = True
        if model.why_one_at_a_time():
            self._taking_turns.add(candidate.trial.number)
            return None
        if candidate.state:
            model.load_state_dict(candidate.state)
        model.warm_up_beside_others(self._batch.graphs if self._batch else None)
        return model


def _needs_no_trainer(candidate: Candidate) -> bool:
    if candidate.addons or candidate.config.trainer.extras:
        return False
    model = candidate.config.build_model()
    is_fused = isinstance(model, ReplicatedTraining) and not model.why_not_fused()
    return is_fused and set(own_hooks(type(model))) <= {"forward"}


def _train(model: ReplicatedTraining, epochs: range, validate_every: int) -> Task:
    """The epochs as a Trainer would run them."""
    for epoch in epochs:
        model.begin_epoch(epoch)
        for step in range(model.steps_in_epoch):
            yield from model.advancing(step)
        if (epoch + 1) % validate_every == 0 or epoch + 1 == epochs.stop:
            model.validate_and_record()
        model.end_epoch()
        if model.finished:
            return
