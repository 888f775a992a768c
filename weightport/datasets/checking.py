"""Run the dataset rules in order. Each sees the repairs of those before it, so a cause shows once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from weightport.datasets.annotations import Annotations, collection_paused
from weightport.datasets.dataset import Dataset
from weightport.datasets.geometry import TrainingSize
from weightport.datasets.rules import annotation_files, boxes, classes, image_sizes, images, keypoints, masks
from weightport.datasets.rules.box_convention import box_convention
from weightport.datasets.rules.faults import Fault
from weightport.datasets.rules.image_scan import ImageInfos, scan_images
from weightport.datasets.rules.mask_extents import measure_masks
from weightport.datasets.rules.poses import pose_faults
from weightport.images import Bands, ImageInfo
from weightport.model.findings import Finding, NotChecked
from weightport.model.results import Progress, silent
from weightport.pixels import joint_extent

DEFAULT_IMAGE_SIZE = 800
_EXHIBITS = 3


@dataclass(frozen=True)
class Exhibit:
    """One image as it was before any repair, and the rows of its objects that are at fault."""

    dataset: Dataset
    culprits: np.ndarray
    caption: str

    @property
    def of_pose(self) -> bool:
        """One object with a pose, whose mask has been measured: it is best shown with its mesh."""
        objects = self.dataset.objects[self.culprits]
        return len(objects) == 1 and objects.has_pose[0] and bool(np.isfinite(objects.mask_boxes).all())


@dataclass(frozen=True)
class RuleResult:
    """A finding, what was done to each of its items (nothing, if `change` is empty), and a few to look at."""

    finding: Finding
    change: str = ""
    repaired: bool = False
    exhibits: tuple[Exhibit, ...] = ()


@dataclass
class Checked:
    """A dataset after the rules have run, with their findings.

    Attributes:
        dataset: cleaned, with every unambiguous repair made. After an error it must not be trained on.
        halted: an error leaves it open what the labels mean, so there is no cleaned dataset worth writing.
    """

    annotations: Annotations
    dataset: Dataset
    image_infos: ImageInfos = field(default_factory=dict)
    outcomes: list[RuleResult] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    halted: bool = False

    @property
    def findings(self) -> list[Finding]:
        return [outcome.finding for outcome in self.outcomes]

    @property
    def bands(self) -> dict[str, Bands]:
        """Of each image that decodes, by its path."""
        return {path: info.bands for path, info in self.image_infos.items() if isinstance(info, ImageInfo)}

    @property
    def digests(self) -> dict[str, bytes]:
        return {path: info.digest for path, info in self.image_infos.items() if isinstance(info, ImageInfo)}

    @property
    def inputs(self) -> Iterator[Path]:
        """The dataset's files, which no output may replace."""
        return self.annotations.files()

    def apply(self, faults: Iterable[Fault]) -> bool:
        """Record one rule's faults, and make their repairs. True if one of them halts the checks."""
        found, before = list(faults), self.dataset
        kept_objects, kept_images = np.ones(len(before.objects), bool), np.ones(len(before), bool)
        for fault in found:
            finding = fault.finding(before, str(self.annotations.path))
            repaired, exhibits = bool(fault.outcome) and not fault.lost, _exhibits(before, fault, finding)
            self.outcomes.append(RuleResult(finding, fault.outcome, repaired, tuple(exhibits)))
            if fault.mend:
                self.dataset = fault.mend(self.dataset)
            if fault.drop:
                kept_objects[list(fault.objects)] = kept_images[list(fault.images)] = False
        if not kept_objects.all():
            self.dataset = self.dataset.with_objects(kept_objects)
        if not kept_images.all():
            self.dataset = self.dataset.with_images(np.flatnonzero(kept_images))
        halts = any(fault.halts for fault in found)
        self.halted |= halts
        return halts

    def skip(self, rules: list[str], reason: str) -> None:
        self.not_checked.append(NotChecked(", ".join(rules), reason))


def check(
    annotations: Annotations,
    *,
    image_size: TrainingSize | None = None,
    open_images: bool = True,
    progress: Progress = silent,
) -> Checked:
    checked = Checked(annotations, annotations.dataset)
    with collection_paused(), np.errstate(all="ignore"):  # NaN and infinity are what some rules look for
        checked.apply(annotation_files.annotation_source(annotations))
        checked.outcomes += map(RuleResult, annotation_files.text_encoding(annotations))
        checked.apply(annotation_files.unreadable_annotations(annotations))
        checked.apply(annotation_files.unknown_id(annotations))
        checked.apply(annotation_files.unnamed_class(annotations))
        checked.apply(annotation_files.unlisted_image(annotations))
        checked.apply(annotation_files.duplicate_key(annotations))
        checked.apply(annotation_files.rotated_box(annotations))
        checked.apply(annotation_files.label_meaning(annotations))
        checked.apply(classes.annotation_ids(checked.dataset))
        checked.apply(classes.similar_class_names(checked.dataset, annotations))
        _check_images(checked, open_images, progress)
        checked.apply(keypoints.keypoint_count(annotations))
        _check_geometry(checked, image_size or DEFAULT_IMAGE_SIZE, progress)
        checked.apply(classes.all_crowd(checked.dataset))
        checked.apply(classes.empty_class(checked.dataset))
        checked.apply(classes.no_objects(checked.dataset, annotations))
        checked.apply(keypoints.flip_pairs(checked.dataset, annotations))
    return checked


def _check_images(checked: Checked, open_images: bool, progress: Progress) -> None:
    checked.apply(images.missing_image(checked.dataset))
    if open_images:
        checked.image_infos = scan_images(checked.dataset, progress)
    if checked.image_infos:
        checked.apply(images.corrupt_image(checked.dataset, checked.image_infos))
        checked.apply(image_sizes.exif_rotation(checked.dataset, checked.image_infos))
        checked.dataset = image_sizes.with_real_sizes(checked.dataset, checked.image_infos)
        checked.apply(image_sizes.image_size(checked.dataset, checked.image_infos))
        if extent := joint_extent(checked.bands.values()):
            shown = (replace(image, shown_range=extent[:2]) for image in checked.dataset.images)
            checked.dataset = replace(checked.dataset, images=tuple(shown))
    else:
        reason = "no image was found" if open_images else "the images were not opened"
        checked.skip(["corrupt-image", "exif-rotation", "image-size", "copies of images"], reason)
    checked.apply(images.duplicate_image(checked.dataset, checked.image_infos))
    checked.apply(images.split_leak(checked.dataset, checked.image_infos))


def _check_geometry(checked: Checked, image_size: TrainingSize, progress: Progress) -> None:
    checked.dataset, defects = measure_masks(checked.dataset, progress)
    checked.apply(masks.bad_mask(checked.dataset, defects))
    rules: dict[str, Callable[[Dataset], Iterable[Fault]]] = {
        "missing-box": boxes.missing_box,
        "box-convention": box_convention,
        "box-mask-mismatch": masks.box_mask_mismatch,
        "degenerate-box": boxes.degenerate_box,
        "box-outside-image": boxes.box_outside_image,
        "bad-keypoint": keypoints.bad_keypoint,
        "duplicate-annotation": boxes.duplicate_annotation,
        "missing-mask": masks.missing_mask,
        "tiny-object": lambda dataset: boxes.tiny_object(dataset, image_size),
    }
    poses = ["the rules on poses"] if checked.dataset.objects.has_pose.any() else []
    names = list(rules)
    for n, name in enumerate(names):
        if checked.apply(rules[name](checked.dataset)):
            checked.skip(names[n + 1 :] + poses, f"{name} must be put right first")
            return
    if np.isnan(checked.dataset.sizes).any():
        needing_sizes = ["box-convention", "box-outside-image", "tiny-object", *poses]
        checked.skip(needing_sizes, "the size of some images is neither stated nor measured")
    else:
        checked.apply(pose_faults(checked.dataset, progress))


def _exhibits(dataset: Dataset, fault: Fault, finding: Finding) -> Iterator[Exhibit]:
    if fault.rule == "annotation-ids":  # nothing of it can be seen
        return
    captions = finding.items[:_EXHIBITS]
    for row, caption in zip(fault.objects, captions, strict=False):
        image = dataset.objects.image[row]
        yield Exhibit(_alone(dataset, image), np.array([row - dataset.rows_of(image).start]), caption)
    for image, caption in zip(fault.images, captions, strict=False):
        alone = _alone(dataset, image)
        yield Exhibit(alone, np.arange(len(alone.objects)), caption)


def _alone(dataset: Dataset, image: int) -> Dataset:
    """As `with_images` gives it, without a pass over all the objects."""
    objects = dataset.objects[np.r_[dataset.rows_of(image)]]
    return replace(
        dataset, images=(dataset.images[image],), objects=replace(objects, image=objects.image * 0)
    )
