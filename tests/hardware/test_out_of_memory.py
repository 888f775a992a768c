"""When memory runs out, nothing is lost, and the flags that are named do fit."""

import math
import re
import shlex
import shutil

import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from torch.nn import functional as F

import weightport
from tests.support.cli import run
from tests.support.networks import scene, tiny_detector
from tests.support.runs import QUICK, assert_same_weights
from weightport.cli.main import cli
from weightport.cli.runner import _unforeseen
from weightport.detector.agreement import agreement
from weightport.detector.network import Detector
from weightport.model.memory import OutOfMemory, is_out_of_memory
from weightport.model.results import Step

pytestmark = pytest.mark.usefixtures("no_plots")
OPTIONS = QUICK | {"task": "box", "steps": 3, "batch_size": 4, "val_every": 3}


@pytest.fixture
def room(monkeypatch):
    """Set `room["pixels"]`: on a larger batch, the allocator itself fails once the stem has run."""
    room, pool = {"pixels": math.inf}, F.max_pool2d

    def limited(x, *arguments):
        if 4 * x[:, 0].numel() > room["pixels"]:
            torch.empty(2**60, dtype=torch.uint8)
        return pool(x, *arguments)

    monkeypatch.setattr(F, "max_pool2d", limited)
    return room


def failing(weights, data, folder, room, pixels, **options):
    """The error of a run whose room shrinks after its first step."""

    def shrink(event):
        if isinstance(event, Step) and event.task == "training":
            room["pixels"] = pixels

    with pytest.raises(OutOfMemory) as caught:
        weightport.finetune(weights, data, output=folder, progress=shrink, **OPTIONS | options)
    return caught.value


@pytest.mark.parametrize(
    ("error", "is_memory"),
    [
        (torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GB)"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 8 bytes."), True),
        (OSError(12, "Cannot allocate memory"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (weightport.WeightportError("out of memory.pth is missing."), False),
    ],
)
def test_each_library_s_words_are_known(error, is_memory):
    assert is_out_of_memory(error) == is_memory


def test_a_run_is_saved_and_the_command_that_is_printed_ends_it(weights, data, tmp_path, room):
    error = failing(weights, data, tmp_path / "run", room, 96 * 96)
    assert "saved at step 1" in error.message

    command = shlex.split(error.remedy.partition("weightport ")[2])
    assert command[-2:] == ["--accumulate", "4"]
    assert run(*command).exit_code == 0
    assert weightport.finetune(resume=tmp_path / "run").settings["accumulate"] == 4


def test_with_memory_freed_it_ends_in_the_bits_of_an_unbroken_run(weights, data, tmp_path, room):
    """Also the statistics, which the failed step had begun to change."""
    options = {"norms": "trained", "frozen_stages": 0}
    whole = weightport.finetune(weights, data, output=tmp_path / "whole", **OPTIONS | options)
    error = failing(weights, data, tmp_path / "run", room, 96 * 96 * 2, **options)
    assert "--norms frozen" in error.remedy, "one or two images are too few for statistics"

    room["pixels"] = math.inf
    assert_same_weights(weightport.finetune(resume=tmp_path / "run").last, whole.last)


def test_a_dry_run_names_a_size_if_not_even_one_image_fits(weights, data, room):
    room["pixels"] = 64 * 64
    with pytest.raises(OutOfMemory, match="Start again with --accumulate 2 --checkpointing --image-size 32,"):
        weightport.finetune(weights, data, dry_run=True, **OPTIONS | {"batch_size": 2})


def test_a_batch_that_does_not_fit_is_split_and_finds_the_same(room):
    detector, images = Detector(tiny_detector(), fast=True), [scene(0)[0], scene(1, (70, 60))[0], scene(2)[0]]
    expected = detector.detect(images, "native")
    room["pixels"] = 96 * 128

    same = agreement(detector.detect(images, "native"), expected)
    assert same.matched == same.total == 60 and same.max_box_shift < 0.01


def test_predict_keeps_the_other_images_and_both_of_its_flags_fit(weights, data, tmp_path, room):
    photos = shutil.copytree(data / "val", tmp_path / "photos")
    Image.new("RGB", (300, 200)).save(photos / "0-large.png")
    room["pixels"] = 128 * 192

    result = weightport.predict(weights, photos, output=tmp_path / "found", image_size="native", device="cpu")

    (skipped,) = (finding for finding in result.findings if finding.rule == "skipped-images")
    assert len(result.predictions) == 2 and "0-large.png" in skipped.items[0]
    flags = re.findall(r"--[a-z-]+ \d+", skipped.remedy)
    assert len(flags) == 2
    for number, flag in enumerate(flags):
        done = run("predict", weights, photos / "0-large.png", "-o", tmp_path / f"{number}", *flag.split())
        assert done.exit_code == 0


def test_evaluate_names_flags(weights, data, tmp_path, room):
    room["pixels"] = 64 * 96
    with pytest.raises(OutOfMemory, match="--image-size 64 or --tile 64"):
        weightport.evaluate(weights, data, output=tmp_path / "scores", device="cpu")


def test_any_other_command_names_only_flags_that_it_has(weights, data, room):
    room["pixels"] = 0
    done = CliRunner().invoke(cli, ["verify", str(weights), "--calib", str(data / "val"), "--device", "cpu"])

    assert done.exit_code == 2
    assert set(re.findall(r"--[a-z-]+", done.stderr.partition("Out of memory")[2])) == {
        "--image-size",
        "--images",
    }


def test_an_operator_that_apple_s_gpu_lacks_is_not_called_a_bug():
    words = (
        "The operator 'torchvision::_deform_conv2d_backward' is not currently implemented for the MPS device."
    )
    error = _unforeseen(NotImplementedError(words))
    assert "deform_conv2d" in error.message and "--device cpu" in error.remedy
