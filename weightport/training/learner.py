"""Forward pass, backward pass and optimizer step of one process."""

import math
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from weightport.batches.examples import Example
from weightport.batches.sampler import canvas_of
from weightport.detector.blocks import recompute, set_drop_path
from weightport.detector.freezing import freeze
from weightport.detector.frozen_features import FrozenFeatures, has_frozen_body
from weightport.detector.layers import Conv
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions, LossTerm, sent
from weightport.detector.tf32 import full_precision
from weightport.detector.training import Trainable
from weightport.model.checkpoint import Checkpoint
from weightport.training.averaging import WeightAverage
from weightport.training.body_settings import block_names
from weightport.training.optimizer import Optimizer
from weightport.training.precision import STEPS_BEFORE_DOUBLING, autocast, grad_scaler
from weightport.training.ranks import Ranks
from weightport.training.settings import Settings

_ROOM_FOR_FEATURES = 2 << 30  # bytes, for all of a run's processes


@dataclass(frozen=True)
class LocalBatch:
    """One process's part of a step.

    Attributes:
        passes: its examples, in the groups that go through the network together.
        weights: of each pass in the step: its images on all processes, over the batch size.
        canvas: (height, width) that every pass is padded to, so that no image depends on its company.
    """

    passes: Sequence[Sequence[Example]]
    weights: Sequence[float]
    canvas: tuple[int, int]


@dataclass(frozen=True)
class StepResult:
    """A whole step's losses, without the recipe's weights. It is the same on every process."""

    losses: dict[str, float]
    gradient_norm: float
    stop_asked: bool = False

    @property
    def total(self) -> float:
        return sum(self.losses.values())

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.total) and math.isfinite(self.gradient_norm)


class Learner:
    def __init__(self, checkpoint: Checkpoint, settings: Settings, ranks: Ranks) -> None:
        self._settings, self._ranks = settings, ranks
        self.detector = Detector(checkpoint, fast=True).to(ranks.device)
        freeze(self.detector, stages=settings.frozen_stages, norms=settings.norms)
        for layer in self.detector.modules():
            if isinstance(layer, Conv):
                layer.rounds_as_released = settings.rounds_as_released
        set_drop_path(self.detector, settings.drop_path)
        if settings.checkpointing:
            recompute(self.detector, block_names(checkpoint.architecture))
        if settings.compile:
            # The body and the FPN are the part whose shapes do not depend on the objects.
            for part in ("stages", "levels"):
                setattr(self.detector, part, torch.compile(getattr(self.detector, part), dynamic=True))
        options = LossOptions(rois_per_image=settings.rois, roi_foreground=settings.method.foreground_share)
        self._model: nn.Module = Trainable(self.detector, options)
        if ranks.count > 1:
            self._model = DistributedDataParallel(self._model)
        self.optimizer = Optimizer(self.detector, settings)
        self.average = WeightAverage(self.detector, settings.norms == "trained") if settings.ema else None
        self.scaler = grad_scaler(settings.precision, ranks.device)

    def keep_frozen_features(self) -> None:
        """From now on, a frozen body sees each image once. A GPU would gain too little."""
        settings, detector = self._settings, self.detector
        if not (settings.keeps_features and self._ranks.device.type == "cpu" and has_frozen_body(detector)):
            return
        varies = settings.tile or settings.smallest_scale < 1 or set(settings.presets) - {"overhead"}
        room = _ROOM_FOR_FEATURES // self._ranks.count
        detector.stages = FrozenFeatures(detector, room, not (varies or settings.drop_path))  # type: ignore[method-assign]

    @full_precision()
    def compute_gradient(self, batch: LocalBatch, stop_asked: bool = False) -> StepResult:
        """Leaves the gradient of the whole step on the parameters, and adapts the loss scale to it."""
        if not self.detector.training:  # a change of mode drops the kernels that frozen layers keep
            self._model.train()
        self.optimizer.zero_grad()
        parts = []
        for number, (examples, weight) in enumerate(zip(batch.passes, batch.weights, strict=True), 1):
            wait = isinstance(self._model, DistributedDataParallel) and number < len(batch.passes)
            with self._model.no_sync() if wait else nullcontext():  # type: ignore[operator]
                parts.append(self._one_pass(examples, batch.canvas, weight))
        self.scaler.unscale_(self.optimizer)  # type: ignore[arg-type]
        self.scaler.update()
        norm = torch.stack(torch._foreach_norm(self.optimizer.gradients())).norm()
        own = torch.stack([torch.stack(list(part.values())) for part in parts]).sum(0)
        own = torch.cat([own, own.new_full((1,), stop_asked)])
        # One wait for the device brings all three.
        *losses, stops, gradient_norm = torch.cat([self._ranks.all_sum(own), norm[None]]).tolist()
        return StepResult(dict(zip(parts[0], losses, strict=True)), gradient_norm, stops > 0)

    @torch.no_grad()
    @full_precision()
    def losses(self, examples: Sequence[Example]) -> dict[str, float]:
        canvas = canvas_of([example.pick for example in examples])
        return {name: float(term.mean) for name, term in self._forward(examples, canvas).items()}

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Around `compute_gradient`, which changes nothing that is saved but the norms' statistics."""
        buffers = self.detector.buffers() if self._settings.norms == "trained" else ()
        live = [buffer for buffer in buffers if buffer.is_floating_point()]
        before = torch._foreach_mul(live, 1) if live else []
        try:
            yield
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the activations
            self.optimizer.zero_grad()
            for tensor, value in zip(live, before, strict=True):
                tensor.copy_(value)
            raise

    def update(self, outcome: StepResult, lr: float) -> None:
        longest = self._settings.method.clip_norm or math.inf
        if outcome.gradient_norm > longest:
            torch._foreach_mul_(self.optimizer.gradients(), longest / outcome.gradient_norm)
        self.optimizer.step(lr)

    def averaged(self) -> AbstractContextManager[None]:
        """Within it, the detector has the weights that the run scores."""
        return self.average.in_place() if self.average else nullcontext()

    def agree_on_statistics(self) -> None:
        """Each process measures its own batch statistics. The first's are the run's."""
        if self._settings.norms == "trained":
            self._ranks.copy_from_first(list(self.detector.buffers()))

    def state(self) -> dict[str, Tensor]:
        good_steps = self.scaler.state_dict().get("_growth_tracker", 0)
        scale = torch.tensor([self.scaler.get_scale(), good_steps], dtype=torch.float64)
        return (
            {f"weights/{name}": value for name, value in self.detector.state_dict().items()}
            | {f"optimizer/{name}": value for name, value in self.optimizer.state().items()}
            | {
                f"average/{name}": value
                for name, value in (self.average.state if self.average else {}).items()
            }
            | {"loss_scale": scale}
        )

    def restore(self, state: Mapping[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}

        self.detector.load_state_dict(under("weights/"))
        self.optimizer.restore(under("optimizer/"))
        if self.average:
            self.average.restore(under("average/"))
        scale, good_steps = state["loss_scale"].tolist()
        tracker = int(good_steps) % STEPS_BEFORE_DOUBLING  # older runs counted on past each doubling
        self.scaler.load_state_dict(self.scaler.state_dict() | {"scale": scale, "_growth_tracker": tracker})

    def _one_pass(
        self, examples: Sequence[Example], canvas: tuple[int, int], weight: float
    ) -> dict[str, Tensor]:
        """This process's part of each loss."""
        terms = self._forward(examples, canvas)
        # Dividing by the counts of all processes makes their sum the loss of a single one.
        own = torch.stack([term.count.float() for term in terms.values()])
        counts = self._ranks.all_sum(own).clamp(min=1)
        losses = {
            name: terms[name].total * (weight / count) for name, count in zip(terms, counts, strict=True)
        }
        weights = self._settings.method.loss_weights
        total = torch.stack([loss * weights.get(name, 1) for name, loss in losses.items()]).sum()
        # Times the count, as the processes' gradients are averaged.
        self.scaler.scale(total * self._ranks.count).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    def _forward(self, examples: Sequence[Example], canvas: tuple[int, int]) -> dict[str, LossTerm]:
        device = self._ranks.device
        images = [sent(example.image, device) for example in examples]
        targets = [example.target.to(device) for example in examples]
        with autocast(self._settings.precision, device):
            return self._model(images, targets, [example.pick.seed for example in examples], canvas)
