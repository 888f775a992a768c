"""A whole detector: a body, a neck and a head."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from weightport.detector.backbone import Backbone
from weightport.detector.families import MODULES
from weightport.detector.parts import Head, Maps, Neck
from weightport.detector.preprocessing import ImageSize
from weightport.detector.smaller_sizes import too_large
from weightport.detector.structures import Detections, Size, queued
from weightport.detector.tf32 import full_precision
from weightport.detector.tiling import detect_in_tiles
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.memory import if_it_fits


class Detector(Backbone):
    def __init__(self, checkpoint: Checkpoint, *, fast: bool = False) -> None:
        architecture = checkpoint.architecture
        self.check(checkpoint)
        assert architecture.neck and architecture.head
        super().__init__(checkpoint, fast=fast)
        self.last_stage = architecture.neck.reads[-1].name
        self.neck_part: Neck = self._adopted(MODULES[architecture.neck.NAME](checkpoint))
        self.head_part: Head = self._adopted(
            MODULES[architecture.head.NAME](checkpoint, self.body_part, fast)
        )
        self.eval()

    @staticmethod
    def check(checkpoint: Checkpoint) -> None:
        """Refuse weights that cannot detect."""
        architecture = checkpoint.architecture
        if architecture.neck is None or architecture.head is None:
            raise WeightportError(
                f"These weights are a {architecture.body_name} with no box head, so they detect nothing.",
                "Train a detector from them with `weightport finetune`.",
            )
        for name, misfit, remedy in architecture.head.misfits(checkpoint.conventions):
            raise WeightportError(f"{checkpoint.key_of(name)} has {misfit}.", remedy, checkpoint.key_of(name))

    def levels(self, stages: Maps) -> Maps:
        """The maps that the head reads."""
        return self.neck_part.levels(self.body_part.features(stages))

    def forward(self, images: Sequence[Tensor], size: ImageSize = None) -> list[Detections]:
        return self.detect(images, size)

    @torch.no_grad()
    def detect(
        self, images: Sequence[Tensor], size: ImageSize = None, min_score: float | None = None
    ) -> list[Detections]:
        """On images as `prepare` takes them. `min_score` is by default the checkpoint's own."""
        min_score = self.conventions.min_score if min_score is None else min_score
        if self.conventions.tile and size is None:

            def in_tile(tile: Tensor) -> Detections:
                return self.detect([tile], "native", min_score)[0]

            return [detect_in_tiles(in_tile, image, self.conventions) for image in images]
        shapes = [self.input_size((image.shape[1], image.shape[2]), size) for image in images]
        return self._in_parts(images, size, min_score, shapes, self.padded_size(*shapes))

    def _in_parts(
        self, images: Sequence[Tensor], size: ImageSize, min_score: float, shapes: list[Size], canvas: Size
    ) -> list[Detections]:
        """A batch that does not fit in memory is halved. Its canvas stays, and so do the results."""
        if (found := if_it_fits(partial(self._in_one_batch, images, size, min_score, canvas))) is not None:
            return found
        if half := len(images) // 2:
            first = self._in_parts(images[:half], size, min_score, shapes[:half], canvas)
            return first + self._in_parts(images[half:], size, min_score, shapes[half:], canvas)

        def trial(image: Tensor, smaller: ImageSize) -> object:
            return self._in_one_batch([image], smaller, min_score)

        raise too_large(trial, images[0], shapes[0], str(self.device), bool(self.conventions.tile))

    def _in_one_batch(
        self, images: Sequence[Tensor], size: ImageSize, min_score: float, canvas: Size | None = None
    ) -> list[Detections]:
        weight = next(self.parameters())
        with full_precision():
            batch = self.prepare([queued(image, weight) for image in images], size, canvas)
            return self.head_part.detections(self.levels(self.stages(batch.pixels)), batch, min_score)
