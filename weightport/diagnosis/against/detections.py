"""What the differences between two frameworks' detectors do to their detections."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from weightport.detector.agreement import Agreement, agreement
from weightport.detector.network import Detector
from weightport.detector.preprocessing import ImageSize, as_image, usual_side
from weightport.detector.structures import Detections
from weightport.diagnosis.against.difference import setting_differences
from weightport.diagnosis.calibration import Calibration
from weightport.diagnosis.running import for_boxes
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import ALL_FIELDS, BODY_FIELDS, DENSE_FIELDS
from weightport.model.findings import Finding
from weightport.model.results import Progress, Step
from weightport.model.words import counted

_DEFAULT_SIZE = 400  # at most; a detector's own 800 takes four times as long
_GOOD_SHARE = 0.8
_PROPOSALS_THROUGH_TAIL = 50  # on a CPU, where a thousand take most of a minute for each image
# Box weights are undone in the weights, where they are compared.
_RUNTIME_FIELDS = tuple(
    name for name in ALL_FIELDS if name not in (*BODY_FIELDS, "box_weights", "stage_masks")
)


@dataclass(frozen=True)
class DetectionComparison:
    """`settings` has a line for each option of the computation in which the two detectors differ."""

    agreement: Agreement
    images: int
    size: int | str
    settings: tuple[str, ...]

    def __str__(self) -> str:
        found = self.agreement
        where = f"{counted(self.images, 'image')} at size {self.size}"
        if not found.total:
            return f"neither detector finds anything in {where}"
        return (
            f"{found.share:.0%} of the {found.total} best detections have a partner, in {where}; partners "
            f"have a mean IoU of {found.mean_iou:.3f}, and scores within {found.max_score_change:.2g}"
        )

    def findings(self) -> Iterator[Finding]:
        """differs-from-source, for two detectors whose weights match."""
        if self.settings:
            agrees = self.agreement.share >= _GOOD_SHARE
            yield Finding(
                "differs-from-source",
                "note" if agrees else "warning",
                where="",
                message=f"The two detectors compute differently: {self}.",
                items=self.settings,
                remedy="" if agrees else "Fine-tune briefly in the target framework.",
            )


def compare_detections(
    ours: Checkpoint,
    source: Checkpoint,
    calibration: Calibration,
    count: int,
    size: ImageSize,
    device: torch.device,
    progress: Progress,
) -> DetectionComparison:
    """The boxes that each finds in the first `count` whole images."""
    count = min(count, len(calibration.squares))
    size = size or min(usual_side(source.conventions), _DEFAULT_SIZE)
    settings = tuple(setting_differences(ours, source, (n for n in _RUNTIME_FIELDS if _matters(n, ours))))
    detectors = [Detector(_quickened(side, device), fast=True).to(device) for side in (ours, source)]
    found: tuple[list[Detections], list[Detections]] = [], []
    for done, image in enumerate(calibration.whole_images(count), 1):
        for detector, results in zip(detectors, found, strict=True):
            results += detector.detect([as_image(image)], size)
        progress(Step("Comparing detections", done, count))
    return DetectionComparison(agreement(*found), count, size, settings)


def _quickened(checkpoint: Checkpoint, device: torch.device) -> Checkpoint:
    checkpoint = for_boxes(checkpoint)
    neck, conventions = checkpoint.architecture.neck, checkpoint.conventions
    tail = neck and neck.tail
    if device.type == "cpu" and tail and tail.is_map:
        fewer = min(conventions.proposals_after_nms, _PROPOSALS_THROUGH_TAIL)
        return replace(checkpoint, conventions=conventions.updated({"proposals_after_nms": fewer}))
    return checkpoint


def _matters(setting: str, checkpoint: Checkpoint) -> bool:
    if setting in DENSE_FIELDS or "dense" in checkpoint.architecture.traits:
        return setting in checkpoint.relevant_conventions()
    head = setting.partition("_")[0]
    return head not in ("mask", "keypoint") or head in checkpoint.architecture.heads
