"""`evaluate`: score a detector on labelled images."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from weightport.api.running import built_in_limits, detector_of, open_runnable, with_file_tiles
from weightport.datasets.crowding import detection_limits, with_limits
from weightport.datasets.dataset import Dataset
from weightport.datasets.geometry import TrainingSize
from weightport.datasets.loading import evaluation_data
from weightport.detector.devices import choose_device
from weightport.detector.network import Detector
from weightport.detector.preprocessing import at_size, usual_side
from weightport.evaluation.analysis import Analysis, analysed, threshold_fit
from weightport.evaluation.analysis_files import ANALYSIS_FILES, PAGE, write_analysis
from weightport.evaluation.class_matching import in_detector_order
from weightport.evaluation.detections import detect_each, overflows
from weightport.evaluation.outcomes import outcomes_of
from weightport.evaluation.score_files import SCORE_FILES, write_scores
from weightport.evaluation.scoring import (
    Metrics,
    coco_results,
    images_without_masks,
    scorable_tasks,
    score,
    tasks_of,
)
from weightport.evaluation.suspects import suspects_in
from weightport.evaluation.training_images import held_out_part, scored_on_training_images
from weightport.export.metadata import Exported
from weightport.files import check_outputs, check_writable, new_folder, write_text
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import stop_on_errors
from weightport.model.findings import NotChecked
from weightport.model.options import CheckpointArgument, PathArgument, ReadOptions
from weightport.model.results import Progress, Result, Step, silent
from weightport.model.thresholds import checked_threshold
from weightport.model.tiles import tile_side, with_tiles
from weightport.model.words import counted
from weightport.pixels import band_count, image_findings, with_usual_range
from weightport.training.run_folder import RUNS
from weightport.training.settings import check_values, plain_value

RESULTS_FILE = "coco_results.json"
_OUTPUTS = (RESULTS_FILE, *SCORE_FILES)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Result):
    """
    Attributes:
        metrics: by task, from 0 to 100. None where there was nothing of that kind to find.
        per_class: AP by task and class.
        analysis: precision and recall at a threshold, the kinds of error, and doubted labels.
        image_size: the short side; 0 for no resizing, and None for an ONNX file that does not say.
        max_detections: in an image, or in a tile if `tile` is not 0.
    """

    metrics: Metrics
    per_class: Metrics
    analysis: Analysis
    split: str
    images: int
    image_size: int | None
    folder: Path
    tile: int = 0
    max_detections: int = 100

    @property
    def report(self) -> Path:
        return self.folder / PAGE

    @property
    def scored(self) -> str:
        """Which images, and how, in words."""
        which = "" if self.split == "all" else f" of the {self.split} split"
        size = {None: "at the file's own size", 0: "at full resolution"}.get(
            self.image_size, f"at short side {self.image_size}"
        )
        return f"{counted(self.images, 'image')}{which}, {f'in tiles of {self.tile}' if self.tile else size}"

    def json_fields(self) -> dict[str, Any]:
        return {
            "metrics": self.metrics,
            "per_class": self.per_class,
            "split": self.split,
            "images": self.images,
            "image_size": self.image_size,
            "tile": self.tile,
            "max_detections": self.max_detections,
            "outputs": [str(self.folder / name) for name in _OUTPUTS],
            "report": str(self.report),
            "analysis": self.analysis.to_json(),
        }


def evaluate(
    checkpoint: CheckpointArgument,
    data: PathArgument,
    *,
    split: str | None = None,
    image_size: int | None = None,
    tile: int | None = None,
    overlap: float | None = None,
    threshold: float | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    output: PathArgument | None = None,
    force: bool = False,
    device: str = "auto",
    progress: Progress = silent,
    **reading: Unpack[ReadOptions],
) -> Evaluation:
    """Score every task that both the detector and the labels have, and say what goes wrong.

    Args:
        checkpoint: may also be a detector's ONNX file that `convert` wrote.
        split: by default val, else test, else the images that the weights were not trained on.
        image_size: the short side; by default the checkpoint's own.
        tile: detect in tiles of this side; by default as the weights were trained.
        overlap: the share of a tile that the next one repeats.
        threshold: for precision and recall; by default the stored one, else the best on these images.
        batch_size: the most images at a time; by default 1 on a CPU. It changes no result.
        seed: of the run whose held-out images `split="val"` means, where the dataset has no such split.
    """
    image_size, tile, overlap, batch_size = map(plain_value, (image_size, tile, overlap, batch_size))
    sizes = {"image_size": image_size, "tile": tile, "overlap": overlap, "batch_size": batch_size}
    check_values(sizes | {"seed": seed})
    threshold, chosen = checked_threshold(threshold), choose_device(device)
    inputs = [Path(place) for place in (checkpoint, data) if isinstance(place, str | PathLike)]
    folder = None if output is None else Path(output)
    outputs = [folder / name for name in (*_OUTPUTS, *ANALYSIS_FILES) if folder]
    check_outputs(outputs, force=force, inputs=inputs)
    check_writable([] if folder else [RUNS / "evaluate"])
    weights, findings, source = open_runnable(checkpoint, reading, device)
    weights = _at_size(weights, image_size, tile, overlap)

    side: TrainingSize = "native" if weights.conventions.tile else usual_side(weights.conventions)
    loaded = evaluation_data(
        Path(data),
        split,
        task=tasks_of(weights)[-1],
        seed=seed,
        seen=weights.seen_images,
        image_size=side,
        progress=progress,
    )
    loaded = held_out_part(loaded, weights.seen_images) if split is None else loaded
    conventions = with_usual_range(weights.conventions, loaded.bands.values())
    findings += [*band_count(loaded.bands, conventions), *image_findings(loaded.bands, conventions)]
    stop_on_errors([*findings, *loaded.findings])
    dataset, class_findings = in_detector_order(loaded.dataset, weights)
    if isinstance(weights, Exported):
        weights = replace(weights, conventions=conventions)
        findings += built_in_limits(weights, dataset)
    else:
        weights = replace(weights, conventions=with_limits(conventions, dataset))
        findings += detection_limits(conventions, weights.conventions, dataset)
    findings += scored_on_training_images(dataset, loaded.digests, weights.seen_images)
    detector = detector_of(weights, chosen)

    tasks, found = scorable_tasks(weights, dataset), []
    for answer in detect_each(detector, dataset, range(len(dataset)), tasks, batch_size):
        found.append(answer)
        progress(Step("scoring", len(found), len(dataset)))
    scores, outcomes = score(dataset, found, tasks), outcomes_of(dataset, found)
    suspects = suspects_in(outcomes)
    analysis = analysed(outcomes, suspects, threshold, weights.threshold)
    findings += [*loaded.findings, *class_findings, *overflows(dataset, found), *threshold_fit(analysis)]

    folder = folder or new_folder(RUNS, "evaluate")
    write_text(
        folder / RESULTS_FILE, json.dumps(coco_results(dataset, found, loaded.dataset.classes)), force=force
    )
    write_scores(folder, dataset, found, scores, analysis.threshold, list(analysis.per_class.values()))
    result = Evaluation(
        findings=tuple(findings),
        not_checked=(*loaded.not_checked, *_not_scored(weights, dataset, tasks)),
        metrics=scores.metrics,
        per_class=scores.per_class,
        analysis=analysis,
        split=loaded.split,
        images=len(dataset),
        image_size=weights.conventions.min_size if _states_size(weights) else None,
        folder=folder,
        tile=weights.conventions.tile,
        max_detections=weights.conventions.max_detections,
    )
    facts = [("detector", str(weights.architecture)), ("data", str(data)), ("scored", result.scored)]
    about = {name: getattr(result, name) for name in ("metrics", "findings", "not_checked")}
    about |= {"name": source, "facts": facts, "ap": scores.per_class["box"]}
    write_analysis(folder, analysis, outcomes, suspects, about)
    return result


def _at_size(
    weights: Checkpoint | Exported, image_size: int | None, tile: int | None, overlap: float | None
) -> Checkpoint | Exported:
    if isinstance(weights, Exported):
        return with_file_tiles(weights, image_size, tile, overlap)
    weights = weights if image_size is None else at_size(weights, image_size)
    weights = with_tiles(weights, tile_side(weights, tile, overlap, image_size), overlap)
    Detector.check(weights)
    return weights


def _states_size(weights: Checkpoint | Exported) -> bool:
    return isinstance(weights, Checkpoint) or weights.states_conventions


def _not_scored(
    weights: Checkpoint | Exported, dataset: Dataset, tasks: Sequence[str]
) -> Iterator[NotChecked]:
    predicted = weights.architecture.keypoints
    for task in tasks_of(weights):
        if task in tasks:
            continue
        if task in dataset.tasks and dataset.skeleton:
            reason = f"{predicted} keypoints are predicted, {len(dataset.skeleton.names)} labelled"
        else:
            reason = "the dataset has no such labels"
        yield NotChecked(f"{task} AP", reason)
    if "mask" in tasks and (count := len(images_without_masks(dataset))):
        yield NotChecked(f"mask AP of {counted(count, 'image')}", "they hold objects that have no mask")
