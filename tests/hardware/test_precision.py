"""Float32 is never TF32, and 16 bits are the default only where the hardware has them."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import pytest
import torch
from torch.nn import functional as F

import weightport
from tests.support.networks import scene, tiny_detector
from tests.support.places import DATA
from tests.support.runs import CPU, QUICK
from tests.support.variants import deformed
from tests.training.test_resume import stopped
from weightport.detector.backbone import Backbone
from weightport.detector.network import Detector
from weightport.detector.structures import LossOptions
from weightport.detector.tf32 import full_precision
from weightport.detector.training import Trainable
from weightport.reading.opening import open_checkpoint
from weightport.training import precision, processor

BACKENDS = torch.backends
needs_settings = pytest.mark.skipif(not hasattr(BACKENDS, "fp32_precision"), reason="needs torch 2.9")


def settings():
    owners = (BACKENDS.cudnn.conv, BACKENDS.cuda.matmul, BACKENDS.mkldnn.conv, BACKENDS.mkldnn.matmul)
    return tuple(owner.fp32_precision for owner in owners)


@needs_settings
@pytest.mark.usefixtures("no_plots")
def test_no_command_lets_a_layer_round_to_tf32(weights, data, tmp_path, monkeypatch, request):
    """As in a program that has used the newer settings, after which reading `allow_tf32` raises."""
    for owner, value in ((BACKENDS.cuda.matmul, "tf32"), (BACKENDS.cudnn.rnn, "ieee")):
        request.addfinalizer(partial(setattr, owner, "fp32_precision", owner.fp32_precision))
        owner.fp32_precision = value
    before, seen, convolve = settings(), set(), F.conv2d
    monkeypatch.setattr(F, "conv2d", lambda *given: seen.add(settings()) or convolve(*given))

    weightport.load(weights, device="cpu")(scene(0)[0])
    weightport.predict(weights, data / "val", output=tmp_path / "found", device="cpu")
    weightport.finetune(weights, data, output=tmp_path / "run", **QUICK | {"steps": 1, "task": "box"})
    weightport.verify(weights, calib=data / "val", images=1, against=weights, image_size=64, device="cpu")

    assert seen == {("ieee",) * 4}
    assert settings() == before


@needs_settings
def test_the_settings_last_until_the_last_thread_is_done():
    before, has_entered, may_leave = settings(), Event(), Event()

    def hold():
        with full_precision():
            has_entered.set()
            may_leave.wait(60)
            return settings()

    with ThreadPoolExecutor(1) as pool:
        with full_precision():
            other = pool.submit(hold)
            has_entered.wait(60)
        may_leave.set()

    assert (other.result(), settings()) == (("ieee",) * 4, before)


@needs_settings
@pytest.mark.slow
def test_a_program_s_later_settings_act_as_they_would_have():
    later = "torch.backends.fp32_precision = 'ieee'; print(torch.backends.cudnn.conv.fp32_precision)"
    start = "import torch; from weightport.detector.tf32 import full_precision\n"
    programs = (start + between + later for between in ("", "with full_precision(): pass\n"))
    assert len({subprocess.check_output([sys.executable, "-c", program]) for program in programs}) == 1


def test_a_gpu_that_only_emulates_bfloat16_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(9, 0), (7, 5)][device.index])

    precision.check_precision("bfloat16", torch.device("cuda:0"))
    with pytest.raises(weightport.WeightportError, match="cuda:1 is older than Ampere"):
        precision.check_precision("bfloat16", torch.device("cuda:1"))


def pretend_processor(monkeypatch, instructions, gain=None):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: dict.fromkeys(instructions, True), raising=False
    )
    monkeypatch.setattr(precision, "bfloat16_gain", lambda: gain or pytest.fail("an emulation was timed"))


@pytest.mark.parametrize(
    ("instructions", "gain", "width", "chosen"),
    [
        (["avx2", "avx512_f", "avx512_bw"], None, 2048, "float32"),
        (["avx512_bf16"], 1.1, 2048, "float32"),
        (["amx_bf16"], 3, 2048, "bfloat16"),
        (["bf16"], 1.6, 512, "bfloat16"),
        (["amx_bf16"], 3, 16, "float32"),
    ],
)
def test_a_cpu_gets_bfloat16_only_if_it_has_it_and_gains(monkeypatch, instructions, gain, width, chosen):
    pretend_processor(monkeypatch, instructions, gain)
    assert precision.choose_precision(CPU, width)[0] == chosen


def test_the_gain_is_float32_s_time_over_bfloat16_s(monkeypatch):
    clock, linear = [0], F.linear

    def ticking(x, weight):
        y = linear(x, weight)
        clock[0] += y.element_size()
        return y

    monkeypatch.setattr(processor, "_SIDE", 2)
    monkeypatch.setattr(processor, "_WIDTH", 8)
    monkeypatch.setattr(processor.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(F, "linear", ticking)

    assert processor.bfloat16_gain.__wrapped__() == 2


@pytest.mark.usefixtures("no_plots")
def test_a_run_keeps_its_precision_on_another_processor_and_says_so(weights, data, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "_LEAST_WIDTH", 1)
    pretend_processor(monkeypatch, ["amx_bf16"], 3)
    run = stopped(weights, data, tmp_path / "run", done=1, steps=3)
    assert "measured in float32 only" in " ".join((run / "args.yaml").read_text().split())

    pretend_processor(monkeypatch, ["avx2"])
    resumed = weightport.finetune(resume=run)

    assert resumed.settings["precision"] == "bfloat16"
    assert any("only emulates bfloat16" in finding.message for finding in resumed.findings)


def test_a_deformable_body_trains_in_a_cpu_s_bfloat16():
    model = Trainable(
        Detector(deformed(tiny_detector(), modulated=True), fast=True), LossOptions(rois_per_image=8)
    )
    image, target = scene(0, (64, 96))
    exact = model([image], [target], [0])["rpn_score"].mean
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model([image], [target], [0])["rpn_score"].mean
    mixed.backward()

    assert mixed.item() == pytest.approx(exact.item(), rel=0.05)


def test_swin_s_bias_is_laid_out_as_cuda_s_fused_attention_needs(monkeypatch):
    strides, attend = set(), F.scaled_dot_product_attention
    monkeypatch.setattr(
        F,
        "scaled_dot_product_attention",
        lambda *given: strides.update(t.stride(-1) for t in given) or attend(*given),
    )
    Backbone(open_checkpoint(DATA / "version2" / "swin.safetensors").checkpoint).stages(
        torch.zeros(1, 3, 64, 64)
    )

    assert strides == {1}
