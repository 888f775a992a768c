"""`load`: a detector to call on images in memory."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack, overload

import numpy as np
import torch
from PIL import Image

from weightport.api.running import non_finite_outputs, open_runnable, truncated_detections
from weightport.datasets.masks import Patch
from weightport.detector.boxes import as_written
from weightport.detector.devices import choose_device
from weightport.detector.masks import each_patch, paste_masks
from weightport.detector.network import Detector
from weightport.detector.preprocessing import ImageSize, as_image, checked_size
from weightport.detector.structures import Detections
from weightport.detector.tiling import is_truncated
from weightport.given_images import GivenImage, given_image
from weightport.images import as_picture
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import Conventions
from weightport.model.display import Section, as_html, as_text
from weightport.model.errors import WeightportError, error_about
from weightport.model.findings import Finding
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions
from weightport.model.thresholds import USUAL_THRESHOLD
from weightport.model.words import counted
from weightport.pixels import fitted_pixels, image_findings, with_usual_range

ImageArgument = PathArgument | Image.Image | np.ndarray | torch.Tensor
_MOST_SHOWN, _PICTURE_SIDE = 20, 720


@dataclass(frozen=True, eq=False, repr=False)
class Found:
    """The D objects in one image, best first, in the pixels of the upright image.

    Attributes:
        boxes: (D, 4) x1, y1, x2, y2.
        classes: (D,), from 0, with no background.
        keypoints: (D, P, 3) x, y and a score; None without a keypoint head.
        findings: about this image.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    names: list[str]
    keypoints: np.ndarray | None
    findings: tuple[Finding, ...]
    _detections: Detections
    _conventions: Conventions
    _picture: Image.Image
    _threshold: float

    @cached_property
    def masks(self) -> np.ndarray | None:
        """(D, height, width) bool; None without a mask head. They are large, so made when asked for."""
        if self._detections.mask_probabilities is None:
            return None
        return paste_masks(self._detections, self._conventions).numpy()

    def _patches(self, count: int) -> list[Patch] | None:
        if self._detections.mask_probabilities is None:
            return None
        patches = each_patch(self._detections.select(slice(count)), self._conventions)
        return [Patch(left, top, pixels.numpy()) for left, top, pixels in patches]

    def __len__(self) -> int:
        return len(self.boxes)

    def _shown(self) -> tuple[str, list[Section], tuple[Finding, ...]]:
        best = zip(self.names[:_MOST_SHOWN], self.scores, self.boxes, strict=False)
        rows = [(name, f"{score:.2f}", *(f"{x:.0f}" for x in box)) for name, score, box in best]
        sure = int((self.scores >= self._threshold).sum())
        headline = f"{counted(len(self), 'object')}, {sure} with a score of {self._threshold} or more"
        return headline, [Section("", rows, ("name", "score", "x1", "y1", "x2", "y2"))], self.findings

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        from weightport.report.drawing import draw_objects
        from weightport.report.page import data_uri

        count = int((self.scores >= self._threshold).sum())
        picture = draw_objects(
            self._picture,
            self.boxes[:count],
            labels=self.classes[:count],
            texts=[
                f"{name} {score:.2f}" for name, score in zip(self.names[:count], self.scores, strict=False)
            ],
            masks=self._patches(count),
            keypoints=self.keypoints[:count] if count and self.keypoints is not None else None,
            longest_side=min(max(self._picture.size), _PICTURE_SIDE),
        )
        return f'<img src="{data_uri(picture)}" alt="The detections">{as_html(*self._shown())}'


@dataclass(frozen=True, eq=False, repr=False)
class LoadedDetector:
    """Call it on an image, or on a list of them.

    Attributes:
        module: the network, whose layers have their canonical names.
        findings: what `predict` would report about the weights.
        threshold: the score from which to believe a detection: the one stored with the weights, else 0.5.
    """

    module: Detector
    class_names: tuple[str, ...]
    keypoint_names: tuple[str, ...]
    findings: tuple[Finding, ...]
    image_size: ImageSize
    min_score: float
    threshold: float
    _source: str

    @overload
    def __call__(self, images: ImageArgument) -> Found: ...
    @overload
    def __call__(self, images: list[Any] | tuple[ImageArgument, ...]) -> list[Found]: ...

    def __call__(self, images: Any) -> Found | list[Found]:
        """A path, a PIL image, a (height, width, bands) array or a (bands, height, width) tensor."""
        is_many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        conventions = self.module.conventions
        given = [given_image(_as_array(image), conventions) for image in (images if is_many else [images])]
        files = [image.bands for image in given if image.is_file]  # which share one range, as in `predict`
        ranges = [with_usual_range(conventions, files if image.is_file else [image.bands]) for image in given]
        training = [layer for layer in self.module.modules() if layer.training]
        try:
            for layer in training:
                layer.training = False
            found = list(map(self._found, given, ranges))
        finally:
            for layer in training:
                layer.training = True
        return found if is_many else found[0]

    def _found(self, image: GivenImage, conventions: Conventions) -> Found:
        module = copy.copy(self.module)  # the same layers, with this image's intensity range
        module.conventions = conventions
        pixels = fitted_pixels(*image.read(), image.name, conventions)
        found = module.detect([as_image(pixels)], self.image_size, self.min_score)[0].cpu()
        findings = image_findings({image.name: image.bands}, conventions)
        findings += non_finite_outputs([image.name] * found.overflowed, self._source)
        is_tiled = conventions.tile and self.image_size is None
        if found.is_truncated if is_tiled else is_truncated(found, conventions):
            findings += truncated_detections([image.name], conventions)
        return Found(
            boxes=as_written(found.boxes, conventions).float().numpy(),
            scores=found.scores.float().numpy(),
            classes=found.classes.numpy(),
            names=[self.class_names[n] if self.class_names else f"class_{n}" for n in found.classes.tolist()],
            keypoints=None if found.keypoints is None else found.keypoints.nan_to_num().float().numpy(),
            findings=tuple(findings),
            _detections=found,
            _conventions=conventions,
            _picture=as_picture(pixels),
            _threshold=self.threshold,
        )

    def _shown(self) -> tuple[str, list[Section], tuple[Finding, ...]]:
        names = ", ".join(self.class_names[:8]) + ", ..." * bool(self.class_names[8:])
        rows = [("source", self._source), ("classes", names), ("device", self.module.device)]
        return str(self.module.architecture), [Section("", [row for row in rows if row[1]])], self.findings

    def __repr__(self) -> str:
        return as_text(*self._shown())

    def _repr_html_(self) -> str:
        return as_html(*self._shown())


def _as_array(image: Any) -> Any:
    if not isinstance(image, torch.Tensor):
        return image
    values = (image.float() if image.is_floating_point() else image).numpy(force=True)
    return np.moveaxis(values, 0, -1) if values.ndim == 3 else values


def load(
    source: CheckpointArgument,
    *,
    image_size: ImageSize = None,
    min_score: float | None = None,
    device: str | torch.device = "auto",
    **reading: Unpack[ReadOptions],
) -> LoadedDetector:
    """A detector that gives what `predict` does, as arrays, and writes nothing.

    Args:
        image_size: the short side, or "native"; by default the checkpoint's own.
        min_score: of what is returned; by default the checkpoint's own, which is low.
    """
    size, place = checked_size(image_size), choose_device(str(device))
    if min_score is not None and not 0 <= min_score <= 1:
        raise WeightportError(f"{min_score} is not a score.", "Give min_score a number from 0 to 1.")
    checkpoint, findings, name = open_runnable(source, reading, "auto")
    if not isinstance(checkpoint, Checkpoint):
        remedy = "Load the checkpoint that it came from, or run it with `weightport.predict`."
        raise error_about(name, "is an exported detector, from which no module can be built.", remedy)
    threshold = checkpoint.threshold or USUAL_THRESHOLD
    return LoadedDetector(
        module=Detector(checkpoint, fast=True).to(place),
        class_names=checkpoint.class_names,
        keypoint_names=checkpoint.keypoint_names,
        findings=tuple(findings),
        image_size=size,
        min_score=min(checkpoint.conventions.min_score, threshold) if min_score is None else min_score,
        threshold=threshold,
        _source=name,
    )
