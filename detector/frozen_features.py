"""Cache a frozen body's features, since each epoch and each evaluation shows it the same images."""

import hashlib

import torch
from torch import Tensor

from weightport.detector.network import Detector

_TRIAL_SIDE = 64


class FrozenFeatures:
    """Takes the place of `Detector.stages`, on a CPU.

    Images are known by their pixels. Each goes through the body alone, so that its features have the same
    bits whether they were kept or not, and a resumed run still ends as an unbroken one.

    Args:
        room: in bytes. The first images are kept, which is the best choice where each comes once an epoch.
        in_training: false if augmentation never shows an image twice, which leaves the room for validation.
    """

    def __init__(self, detector: Detector, room: int, in_training: bool) -> None:
        assert detector.architecture.neck is not None
        self._detector, self._stages = detector, detector.stages
        self._read = [feature.name for feature in detector.architecture.neck.reads]
        self._room, self._in_training = room, in_training
        self._kept: dict[object, dict[str, Tensor]] = {}

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        if self._detector.training and not self._in_training:
            return self._stages(pixels)
        each = [self._of(image) for image in pixels.split(1)]
        return {name: torch.cat([stages[name] for stages in each]) for name in self._read}

    def _of(self, image: Tensor) -> dict[str, Tensor]:
        digest = hashlib.sha256(image.contiguous().numpy().data).digest()
        key = digest, image.shape, self._detector.training
        if key in self._kept:
            return self._kept[key]
        random_state = torch.get_rng_state()
        stages = self._stages(image)
        # Copies, since a view would hold on to more than is counted.
        read = {name: stages[name].clone(memory_format=torch.channels_last) for name in self._read}
        size = sum(stage.nbytes for stage in read.values())
        if size <= self._room and torch.equal(random_state, torch.get_rng_state()):  # no dropout took part
            self._kept[key], self._room = read, self._room - size
        return read


def has_frozen_body(detector: Detector) -> bool:
    """Whether nothing that `stages` uses can learn. The layers that a head borrows from the body may."""
    was_training = detector.training
    pixels = torch.zeros(1, detector.conventions.bands, _TRIAL_SIDE, _TRIAL_SIDE)
    with torch.enable_grad():
        stages = Detector.stages(detector.eval(), pixels.to(detector.device))  # never a compiled one
    detector.train(was_training)
    return not any(stage.requires_grad for stage in stages.values())
