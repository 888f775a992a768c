"""Tiles in training and in detection."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional as F
from torchvision.ops import box_iou

import weightport
from tests.support.bands import write_yolo
from tests.support.cli import run
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.runs import QUICK, job_for, write_dataset, write_detector
from weightport.batches import examples
from weightport.datasets.loading import training_data
from weightport.detector import preprocessing, sampling
from weightport.detector.masks import paste_masks
from weightport.detector.structures import Detections, Target
from weightport.detector.tiling import detect_in_tiles
from weightport.model.conventions import Conventions
from weightport.model.tiles import tile_starts
from weightport.reading.opening import open_checkpoint
from weightport.training.fitted_anchors import with_fitted_anchors
from weightport.training.learner import Learner
from weightport.training.ranks import Ranks


def perfect(jitter=0.0):
    """A detector of each value in an image of labels, whole or cut."""
    rng = np.random.default_rng(0)

    def detect(image):
        boxes, masks = [], []
        for value, place in enumerate(ndimage.find_objects(image[0].numpy()), 1):
            if place:
                boxes.append([place[1].start, place[0].start, place[1].stop, place[0].stop])
                masks.append(F.interpolate((image[:, *place] == value).float()[None], (28, 28))[0])
        boxes = torch.tensor(
            np.reshape(boxes, (-1, 4)) + rng.uniform(-jitter, jitter, (len(boxes), 4))
        ).float()
        scores, classes = (
            torch.tensor(rng.uniform(0.6, 1, len(boxes))).float(),
            torch.zeros(len(boxes), dtype=int),
        )
        return Detections(
            boxes, scores, classes, tuple(image.shape[1:]), torch.cat([*masks, torch.zeros(0, 28, 28)])
        )

    return detect


@given(st.integers(1, 5000), st.integers(32, 900), st.floats(0, 0.9))
def test_tiles_cover_the_image_and_overlap_as_asked(length, tile, overlap):
    starts = tile_starts(length, tile, overlap)
    assert starts[0] == 0 and starts[-1] == max(length - tile, 0)
    assert all(0 < step <= tile * (1 - overlap) for step in np.diff(starts))


@pytest.mark.parametrize("overlap", [0, 0.1, 0.2, 0.6])
@pytest.mark.parametrize("side", [12, 30, 70, 150])
def test_objects_on_seams_are_found_once_with_their_whole_mask(side, overlap, rng):
    labels, (rows, columns) = np.zeros((500, 700), np.int64), np.indices((side, side)) + 0.5
    disc = np.hypot(rows - side / 2, columns - side / 2) <= side / 2
    pitch = side + 7
    corners = np.array([(x, y) for x in range(0, 700 - pitch, pitch) for y in range(0, 500 - pitch, pitch)])
    corners += rng.integers(0, 5, corners.shape)
    for value, (x, y) in enumerate(corners, 1):
        labels[y : y + side, x : x + side][disc] = value
    conventions = Conventions(tile=100, tile_overlap=overlap)
    found = detect_in_tiles(perfect(jitter=0.4), torch.from_numpy(labels)[None], conventions)

    overlaps = box_iou(torch.tensor(np.hstack([corners, corners + side])).float(), found.boxes)
    assert (len(found), found.image_size) == (len(corners), (500, 700))
    assert overlaps.amax(1).min() > 0.7
    some = overlaps.argmax(1)[:60]
    for value, mask in enumerate(paste_masks(found.select(some), conventions).numpy(), 1):
        assert (mask & (labels == value)).sum() / (mask | (labels == value)).sum() > 0.7


def test_an_empty_image_gives_no_detections():
    assert len(detect_in_tiles(perfect(), torch.zeros(1, 90, 300, dtype=int), Conventions(tile=100))) == 0


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("as_windows", [False, True])
def test_a_training_tile_has_its_boxes_and_masks_on_its_objects(data, monkeypatch, as_windows):
    if as_windows:
        monkeypatch.setattr(examples, "_MOST_MASK_PIXELS", 0)
    job, seen = job_for(data, task="mask", tile=48, image_size=None), 0
    for pick in (pick for step in range(12) for pick in job.sampler.picks(step)):
        example = job.example(pick)
        target, is_bright = example.target, example.image.amax(0) == 255
        assert example.image.shape == (3, 48, 48)
        labelled = torch.zeros(48, 48, dtype=bool)
        for row, (x1, y1, x2, y2) in enumerate(torch.cat([target.boxes, target.ignored]).int().tolist()):
            labelled[y1:y2, x1:x2] = True
            if row < len(target.boxes):
                mask, seen = target.masks[row], seen + 1
                left, top, right, bottom = (
                    target.mask_windows[row].int().tolist() if as_windows else (0, 0, 48, 48)
                )
                mask = F.interpolate(
                    mask[None, None].float(), (bottom - top, right - left), mode="nearest-exact"
                )[0, 0]
                assert mask[y1 - top : y2 - top, x1 - left : x2 - left].mean() > 0.9
        assert torch.equal(labelled, is_bright)
    assert seen > 10


def test_masks_in_windows_teach_what_whole_planes_do(data, monkeypatch):
    job = job_for(data, task="mask")
    learner, losses = Learner(job.checkpoint, job.settings, Ranks(torch.device("cpu"))), []
    for most in (2**26, 0):
        monkeypatch.setattr(examples, "_MOST_MASK_PIXELS", most)
        losses.append(learner.losses([job.example(pick) for pick in job.sampler.picks(0)])["mask"])
    assert losses[0] == pytest.approx(losses[1], rel=0.01) and losses[0] != losses[1]


def test_matching_in_parts_is_matching_at_once(monkeypatch):
    torch.manual_seed(0)
    corners = torch.randint(0, 60, (540, 2)).float()
    boxes = torch.cat([corners, corners + torch.randint(4, 30, (540, 2))], 1)
    target = Target(boxes[:30], torch.zeros(30), ignored=boxes[30:40])
    whole = sampling.match(boxes[40:], target, (0.3, 0.7), keep_best=True)
    monkeypatch.setattr(sampling, "PAIRS_AT_ONCE", 1500)
    assert all(map(torch.equal, whole, sampling.match(boxes[40:], target, (0.3, 0.7), keep_best=True)))


@pytest.mark.parametrize("method", ["antialiased", "bilinear"])
def test_resizing_in_strips_is_resizing_at_once(monkeypatch, method):
    image = torch.randint(0, 256, (3, 200, 150), dtype=torch.uint8)
    expected = F.interpolate(
        image[None].float(), (47, 31), mode="bilinear", antialias=method == "antialiased"
    )[0]
    monkeypatch.setattr(preprocessing, "_PIXELS_AT_ONCE", 5000)
    torch.testing.assert_close(preprocessing.resize(image, (47, 31), method), expected, atol=1e-2, rtol=0)


def test_the_tile_travels_with_the_weights(data, tmp_path):
    small = tiny_detector(heads=("mask",), proposals_after_nms=10, max_detections=3)
    start = write_detector(tmp_path / "start.safetensors", small)
    options = QUICK | {"steps": 1, "image_size": None, "task": "mask"}
    trained = weightport.finetune(start, data, output=tmp_path / "run", tile=64, overlap=0.1, **options)
    stored = open_checkpoint(trained.best).checkpoint.conventions
    assert (stored.tile, stored.tile_overlap, stored.min_size) == (64, 0.1, 0)
    scored = weightport.evaluate(trained.best, data, output=tmp_path / "scores")
    assert (scored.tile, scored.metrics) == (64, trained.metrics)

    def detections(name, **flags):
        result = weightport.predict(trained.best, data / "val/505.png", output=tmp_path / name, **flags)
        return result.predictions[0].detections

    tiled = detections("tiled")
    assert len(tiled) > 3 and {tuple(one.mask["size"]) for one in tiled} == {(80, 120)}
    assert max(one.box[2] for one in tiled) > 64
    assert len(detections("whole", tile=0)) == len(detections("resized", image_size=64)) == 3
    exported = weightport.convert(trained.best, "onnx", tmp_path / "model.onnx")
    assert "not-exported" in {finding.rule for finding in exported.findings}


@pytest.mark.parametrize("command", ["finetune", "evaluate", "predict"])
@pytest.mark.parametrize(
    "flags",
    [
        "--tile 8",
        "--tile -1",
        "--tile 64 --overlap 1",
        "--tile 64 --overlap nan",
        "--tile 64 --image-size 64",
        "--overlap 0.1",
    ],
)
def test_tiles_that_make_no_sense_are_refused_before_any_work(data, tmp_path, command, flags):
    weights = write_detector(tmp_path / "start.safetensors")
    inputs = [data / "val"] if command == "predict" else ["--data", data]
    result = run(command, weights, *inputs, "-o", tmp_path / "out", *flags.split())
    assert result.exit_code == 2 and flags.split()[-2] in result.output
    assert not (tmp_path / "out").exists()


def test_small_objects_get_the_advice_to_tile_and_anchors_that_fit(tmp_path):
    images = {f"{n}.png": np.full((2400, 2400), n, np.uint8) for n in range(2)}
    data = write_yolo(tmp_path, images, "0 0.5 0.5 0.005 0.005\n")
    (finding,) = (f for f in weightport.check_data(data).findings if f.rule == "tiny-object")
    assert finding.severity == "warning" and "--tile 800" in finding.remedy
    assert not weightport.check_data(data, tile=800).findings
    train, tiled = training_data(data).train, Conventions(min_size=0, tile=800)
    assert with_fitted_anchors(tiled, train).anchor_sizes == (8, 16, 32, 64, 128)
    assert with_fitted_anchors(replace(tiled, sources={"anchor_sizes": "flag"}), train) == tiled
    poles = train.with_columns(boxes=np.array([[0.0, 0, 20, 160]]))
    assert with_fitted_anchors(tiled, poles) == replace(tiled, anchor_ratios=(4, 8, 16))


def test_objects_that_the_fitted_anchors_reach_raise_no_warning_in_finetune(tmp_path):
    data = write_yolo(
        tmp_path / "data",
        {f"{n}.png": np.full((128, 128), n, np.uint8) for n in range(4)},
        "0 0.5 0.5 0.1 0.1\n",
    )
    weights = write_detector(tmp_path / "body.safetensors", tiny_backbone())

    def severity(**options):
        found = weightport.finetune(
            weights, data, dry_run=True, **QUICK | {"image_size": 128}, **options
        ).findings
        return [finding.severity for finding in found if finding.rule == "tiny-object"]

    assert severity(conventions={"proposals_after_nms": 5}) == ["note"]
    assert severity(conventions={"proposals_after_nms": 5, "anchor_sizes": (32, 64, 128, 256, 512)}) == [
        "warning"
    ]
