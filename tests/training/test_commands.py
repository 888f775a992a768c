"""finetune, evaluate and demo, as a user runs them."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.cli import rules_of, run, run_json
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.places import RESNET18, shared
from tests.support.runs import KEYPOINTS, QUICK, write_dataset, write_detector
from weightport import check_data, evaluate, finetune
from weightport.datasets.demo_shapes import write_shapes
from weightport.detector.network import Detector
from weightport.reading.opening import open_checkpoint

SMALL = ("--image-size", 64, "--rois", 16, "--no-verify", "--device", "cpu")


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(weights, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    schedule = ("--steps", 80, "--lr", 0.004, "--recipe", "adamw", "--val-every", 40)
    status, report = run_json("finetune", weights, "--data", data, "-o", folder, *schedule, *SMALL)
    assert status == 0
    return folder, report


def test_a_run_s_folder_holds_its_settings_curves_pictures_and_events(trained):
    folder, _ = trained

    for name in (
        "results.png",
        "per_class.png",
        "precision_recall.png",
        "train_batch.jpg",
        "predictions.jpg",
    ):
        assert np.asarray(Image.open(folder / name)).std() > 10, name
    settings, rows = yaml.safe_load((folder / "args.yaml").read_text()), rows_of(folder / "results.csv")
    assert (settings["task"], settings["steps"], settings["origins"]["steps"]) == (
        "keypoint",
        80,
        "from --steps",
    )
    assert [row["step"] for row in rows if row["keypoint/AP"]] == ["40", "80"]
    assert [row["class"] for row in rows_of(folder / "per_class.csv")] == ["cat", "dog", "bird"]
    logged = EventAccumulator(str(folder)).Reload().Scalars("loss/keypoint")
    assert [event.value for event in logged] == pytest.approx(
        [float(r["loss/keypoint"]) for r in rows], rel=1e-5
    )


def test_training_lowers_the_losses_and_best_is_the_highest_ap(trained):
    folder, report = trained
    rows = rows_of(folder / "results.csv")

    for name in ("loss/rpn_score", "loss/class", "loss/keypoint"):
        first, last = (np.mean([float(row[name]) for row in part]) for part in (rows[:5], rows[-5:]))
        assert last < 0.8 * first, name
    assert report["metrics"]["keypoint"]["AP"] == max(
        float(r["keypoint/AP"]) for r in rows if r["keypoint/AP"]
    )


def test_the_weights_carry_their_classes_keypoints_and_size(trained):
    checkpoint = open_checkpoint(trained[0] / "weights/best.safetensors").checkpoint

    assert (checkpoint.class_names, checkpoint.keypoint_names) == (("cat", "dog", "bird"), KEYPOINTS)
    assert (checkpoint.conventions.min_size, checkpoint.architecture.heads) == (64, ("box", "keypoint"))


def test_evaluate_repeats_the_run_s_ap_and_pycocotools_repeats_it_from_the_results(trained, data, tmp_path):
    folder, report = trained

    status, scored = run_json("evaluate", folder / "weights/best.safetensors", "--data", data, "-o", tmp_path)

    assert (status, scored["split"], scored["metrics"]) == (0, "val", report["metrics"])
    truth = COCO(data / "val.json")
    truth.dataset["info"] = {}
    plain = COCOeval(truth, truth.loadRes(str(tmp_path / "coco_results.json")), "bbox")
    for stage in (plain.evaluate, plain.accumulate, plain.summarize):
        stage()
    assert 0 < scored["metrics"]["box"]["AP50"] == pytest.approx(100 * plain.stats[1], abs=1e-3)


@pytest.mark.usefixtures("no_plots")
class TestWithoutPlots:
    def test_evaluate_scores_every_head_and_overwrites_nothing_unasked(self, weights, data, tmp_path):
        command = ("evaluate", weights, "--data", data, "--split", "train", "-o", tmp_path)

        status, report = run_json(*command)

        assert (status, report["images"], list(report["metrics"])) == (0, 5, ["box", "mask", "keypoint"])
        first = json.loads((tmp_path / "coco_results.json").read_text())[0]
        assert (first["image_id"], first["segmentation"]["size"], len(first["keypoints"])) == (
            500,
            [80, 120],
            15,
        )
        assert (run(*command).exit_code, run(*command, "--force").exit_code) == (2, 0)

    def test_evaluate_takes_a_size_from_numpy(self, weights, data, tmp_path):
        result = evaluate(weights, data, image_size=np.int64(64), output=tmp_path)

        assert json.loads(json.dumps(result.to_json()))["image_size"] == 64

    def test_evaluate_sends_a_backbone_to_finetune(self, data, tmp_path):
        result = run(
            "evaluate", write_detector(tmp_path / "body.safetensors", tiny_backbone()), "--data", data
        )

        assert result.exit_code == 2
        assert "weightport finetune" in result.stderr

    @pytest.mark.parametrize("inside", ["", "scores"])
    def test_evaluate_refuses_a_file_as_its_folder_before_any_work(self, weights, inside):
        result = run("evaluate", weights, "--data", "absent", "-o", weights / inside)

        assert (result.exit_code, "tiny.safetensors is not a folder" in result.stderr) == (2, True)

    def test_numpy_values_are_taken_and_the_weights_keep_their_longest_side(self, data, tmp_path):
        weights = write_detector(tmp_path / "capped.safetensors", tiny_detector(min_size=64, max_size=80))
        numbers = {"steps": np.int64(1), "lr": np.float64(1e-4), "mean": np.full(3, 0.5)}

        result = finetune(weights, data, output=tmp_path / "run", task="box", **QUICK | numbers)

        conventions = open_checkpoint(result.last).checkpoint.conventions
        assert (result.settings["lr"], conventions.mean, conventions.max_size) == (1e-4, (0.5, 0.5, 0.5), 80)

    def test_an_overflow_on_validation_images_is_told(self, weights, data, tmp_path, monkeypatch):
        detect, news = Detector.detect, []
        monkeypatch.setattr(
            Detector, "detect", lambda *a, **k: [replace(detect(*a, **k)[0], overflowed=True)]
        )

        finetune(weights, data, output=tmp_path / "run", progress=news.append, **QUICK | {"steps": 1})

        assert "non-finite-outputs" in {getattr(event, "rule", None) for event in news}

    def test_runs_are_never_overwritten(self, weights, data, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        command = ("finetune", weights, "--data", data, "--steps", 1, "--task", "box", *SMALL)

        first, _ = run(*command), run(*command)
        refused = run(*command, "-o", "runs/finetune")

        assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == ["finetune", "finetune2"]
        assert "runs/finetune/weights/best.safetensors" in first.stdout
        assert "linear rule" in (tmp_path / "runs/finetune/args.yaml").read_text()
        assert "adamw at rate 0.00025" in first.stderr and "\x1b" not in first.output
        assert refused.exit_code == 2
        assert "--resume runs/finetune" in refused.stderr

    def test_strict_does_not_start_on_a_warning(self, weights, data, tmp_path):
        command = ("finetune", weights, "--data", data, "--lr", 0.02, "-o", tmp_path / "run", *SMALL)

        status, report = run_json(*command, "--strict")

        assert (status, (tmp_path / "run").exists()) == (1, False)
        assert "learning-rate" in rules_of(report)

    def test_classes_are_carried_over_by_name_and_the_rest_are_listed(self, weights, tmp_path):
        data = write_dataset(tmp_path / "data", classes={"bird": 1, "fish": 2})

        result = finetune(
            weights, data, output=tmp_path / "run", **QUICK | {"task": "box", "steps": 1, "lr": 1e-9}
        )

        old, new = (load_file(path)["box.scores.weight"] for path in (weights, result.last))
        np.testing.assert_allclose(new[[0, 2]], old[[2, 3]], atol=1e-6)
        (note,) = (finding for finding in result.findings if finding.rule == "new-layers")
        assert note.evidence == (
            "classes carried over by name: bird",
            "new classes: fish",
            "left behind: mask, keypoint",
        )

    def test_a_backbone_gets_new_heads(self, data, tmp_path):
        weights = write_detector(tmp_path / "body.safetensors", tiny_backbone())

        result = finetune(weights, data, output=tmp_path / "run", **QUICK | {"task": "box", "steps": 1})

        (note,) = (finding for finding in result.findings if finding.rule == "new-layers")
        assert note.message.endswith("New layers: fpn, rpn, box.")

    def test_the_test_split_is_never_read(self, weights, tmp_path):
        data = write_dataset(tmp_path / "data", {"train": 3, "val": 1, "test": 2})
        for image in (data / "test").iterdir():
            image.write_bytes(b"not an image")

        result = finetune(weights, data, output=tmp_path / "run", **QUICK | {"task": "box", "steps": 1})

        assert "corrupt-image" not in {finding.rule for finding in result.findings}


def test_class_names_stay_text_in_tables_and_plots(tmp_path):
    classes = {"=cmd|'x'": 1, r"$\frac{$ 猫": 2, "_c": 3}
    data = write_dataset(tmp_path / "data", classes=classes)
    weights = write_detector(
        tmp_path / "tiny.safetensors", replace(tiny_detector(), class_names=tuple(classes))
    )

    assert run("evaluate", weights, "--data", data, "-o", tmp_path).exit_code == 0

    assert [row["class"] for row in rows_of(tmp_path / "per_class.csv")] == [
        "'=cmd|'x'",
        r"$\frac{$ 猫",
        "_c",
    ]


def test_the_demo_s_shapes_are_a_healthy_dataset(tmp_path):
    write_shapes(tmp_path, {"train": 12, "val": 6}, 128)

    assert [finding for finding in check_data(tmp_path).findings if finding.severity != "note"] == []


@pytest.mark.slow
def test_the_demo_learns_its_shapes_without_an_alarm(tmp_path):
    status, report = run_json("demo", "-o", tmp_path / "demo")

    assert (status, rules_of(report)) == (0, set())
    assert report["metrics"]["box"]["AP50"] > 80


@pytest.mark.slow
def test_300_steps_from_resnet18_reach_ap50_80_on_bccd(tmp_path):
    bccd = shared("data/bccd")
    flags = ("--steps", 300, "--batch-size", 2, "--image-size", 240, "-o", tmp_path / "run")
    assert run("finetune", RESNET18, "--data", bccd, *flags).exit_code == 0

    best = tmp_path / "run/weights/best.safetensors"
    _, report = run_json("evaluate", best, "--data", bccd, "--split", "test", "-o", tmp_path / "test")

    assert report["metrics"]["box"]["AP50"] >= 80
