"""Training a plain LightningModule's members at the same time on a GPU, where a graph can stand in for its Trainer.

As under a Trainer, each member's epoch starts from a new instance and a checkpoint. Its first batch runs as it is, and
the others replay a graph of that step on a stream of their own.
"""

import torch
from torch import Tensor

from foxhunt_lit.compute.capture import StreamGraph
from foxhunt_lit.compute.graph_cache import noting_waits
from foxhunt_lit.compute.interleaving import Task, interleave
from foxhunt_lit.models.forecasters import replicas
from foxhunt_lit.models.forecasters.module_steps import ModuleSteps, NeedsTrainer
from foxhunt_lit.models.forecasters.plain_module import PlainModule, PlainModuleSettings
from foxhunt_lit.models.forecasters.repeatability import require_repeatable
from foxhunt_lit.models.forecasters.turns import why_batch_by_batch
from foxhunt_lit.models.seeding import NOISE, member_seed, seeded
from foxhunt_lit.terminal import first_line

TRIED_BATCHES = 4


class GraphedModule(PlainModule):
    """A plain LightningModule as a forecaster. It takes the module's own arguments, and those below."""

    settings: PlainModuleSettings
    uses_host_threads = False

    def warm_up(self) -> None:
        if self.train_device.type != "cuda":
            return
        # With graphs the first step of an epoch does all its work, so nothing may stop or save between steps.
        if reason := self._trainer is not None and why_batch_by_batch(self._trainer):
            self.held_back_by = f"members train one at a time, since {reason}"
        elif reason := self._why_no_graph():
            self.held_back_by = f"members train one at a time, since {self.wrapped.__name__} {reason}"
        else:
            self.execution_mode = "graphs"
            self.graphs = self.new_graphs()
        torch.cuda.empty_cache()

    def _why_no_graph(self) -> str | None:
        """Tries instances that are then thrown away."""
        if self._trainer_arguments:
            return f"is trained with trainer.{next(iter(self._trainer_arguments))}"
        self.activate_member(0)
        rows, device = self._rows_of(0), self.train_device
        batches = [self.batch(rows[number % len(rows)]) for number in range(TRIED_BATCHES)]

        def spare() -> ModuleSteps:
            return ModuleSteps(self.make_module(len(self.windows.names)).to(device), None, self.bf16)

        try:
            with seeded(0, device), self.autocast(training=False):
                require_repeatable(spare(), batches, self._validation_batches(0))
                (steps := spare()).step(batches[0])
                with noting_waits() as waits:
                    steps.step(batches[0])
                if waits:
                    return "makes the host wait for the GPU in each step"
                StreamGraph(lambda: steps.step(batches[0]), device)
        except NeedsTrainer as need:
            return str(need)
        # The module may need its Trainer in any way at all. If it has a real fault, the Trainer meets that again.
        except Exception as error:
            return f"failed without a Trainer: {type(error).__name__}: {first_line(error)}"
        return None

    def release(self) -> None:
        self.graphs = None
        super().release()

    def advance(self, step: int) -> None:
        """With graphs, the first member's step trains them all."""
        if self.execution_mode != "graphs":
            super().advance(step)
        elif step == 0:
            has_memory, self._training = replicas.memory_check(self.train_device), set[int]()

            def has_room() -> bool:
                return len(self._training) < replicas.MOST_REPLICAS and has_memory()

            with self.clock.timing("training"), self.autocast(training=False):
                interleave(map(self._learning, self.host["active"].nonzero()[:, 0].tolist()), has_room)
            # The graphs' memory cannot be used again until it has been given back.
            torch.cuda.empty_cache()

    def _learning(self, member: int) -> Task:
        self._training.add(member)
        self.activate_member(member)
        windows, labels = self.windows.with_own_scaling(), self.labels
        labels = labels if self.settings.label == "raw" else labels.clone()
        (module, checkpoint), every_batch = self._module_of(member), self._rows_of(member)
        rows: Tensor = every_batch[0].clone()
        with seeded(member_seed(self.members[member], NOISE, self.epoch), self.train_device):
            steps = ModuleSteps(module.to(self.train_device), checkpoint, self.bf16)
            graph = StreamGraph(
                lambda: steps.step((windows.past(rows), labels[rows])), self.train_device, others_are_running=True
            )
        graph.begin()
        for batches in every_batch[1:].split(replicas.QUEUED_AT_ONCE):
            graph.replay_on(rows, batches)
            yield graph.stream
        graph.end()
        self.activate_member(member)
        with seeded(0, self.train_device):
            steps.validate(self._validation_batches(member))
        self._keep_epoch(member, module, steps.finish(), is_first=checkpoint is None)
        self.trained_since_validation.add(member)
        self._training.remove(member)
