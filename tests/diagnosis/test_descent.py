"""`verify --against` on a ResNet-18 that was really trained on, and on damaged copies of both."""

import pytest

from benchmarks import descendants
from tests.support.cli import run
from tests.support.places import RESNET18
from tests.support.runs import QUICK, write_dataset
from weightport import finetune, inspect, verify
from weightport.model.conventions import INPUT_PRESETS
from weightport.passes.inputs import fold_input
from weightport.passes.norms import fold_statistics
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("descent")
    options = QUICK | {"task": "box", "steps": 4, "conventions": {"proposals_after_nms": 20}}
    return finetune(RESNET18, write_dataset(folder / "data"), output=folder / "run", **options).run


def test_a_descendant_passes_as_one_and_gives_its_origin(trained, tmp_path):
    said = run("verify", trained, "--against", RESNET18, "--images", 4, "--report", tmp_path / "page.html")

    assert said.exit_code == 0
    assert "not a copy of its source, but was fine-tuned from it" in said.stdout.splitlines()[0]
    assert "trained by weightport finetune, on 5 images" in said.stdout
    assert "4 built-in generated images" in said.stdout and "a copy is under 0.001" in said.stdout
    assert "Error against the source, by layer" in (tmp_path / "page.html").read_text()


def test_nothing_is_assumed_of_weights_that_were_trained_here(trained):
    assert {one["source"] for one in inspect(trained).to_json()["conventions"].values()} == {"embedded"}


def test_folded_norms_and_another_channel_order_do_not_hide_the_descent(trained, tmp_path):
    body = fold_statistics(open_checkpoint(trained).checkpoint.only("backbone"))
    body = fold_input(body, INPUT_PRESETS["caffe"])
    moved = save_checkpoint(body, "detectron2-pkl", tmp_path / "body.pkl").outputs[0]
    result = verify(moved, against=RESNET18, images=2)
    assert result.ok and "fine-tuned-descendant" in [finding.rule for finding in result.findings]


def test_a_damaged_descendant_fails_at_the_damaged_layer_and_not_at_the_first_trained_one(trained, tmp_path):
    body = open_checkpoint(trained).checkpoint.only("backbone")
    broken = descendants.changed(body, ["res5.0.conv2"], lambda w: w.swapaxes(2, 3))

    result = verify(
        save_checkpoint(broken, "safetensors", tmp_path / "b.safetensors").outputs[0],
        against=RESNET18,
        images=2,
    )

    assert (result.ok, result.first_bad_layer) == (False, "res5.0.conv2.weight")
    assert "height and width are swapped" in result.findings[0].message


def test_noise_quantisation_and_pruning_are_not_taken_for_training(trained):
    verdicts = {name: is_right for name, is_right, _ in descendants.verdicts(trained, RESNET18)}
    assert len(verdicts) == 14 and [name for name, is_right in verdicts.items() if not is_right] == []


def test_a_single_built_in_image_raises_no_alarm():
    assert [f.rule for f in verify(RESNET18, images=1).findings if f.severity != "note"] == []
