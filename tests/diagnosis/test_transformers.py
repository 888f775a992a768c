"""Faults planted in a real DINOv2 and a real Swin are named, from the file alone and against the source."""

import json

import numpy as np
import pytest

import weightport
from benchmarks.transformer_faults import FAULTS, MODELS, planted, port_of

NEEDS_A_RUN = ("scrambled-features",)
BY_NAME = {fault.name: fault for fault in FAULTS}


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    return {model: port_of(MODELS[model], tmp_path_factory.mktemp(model)) for model in ("dinov2", "swin")}


def alarms(result):
    return [finding for finding in result.findings if finding.severity != "note"]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *(("dinov2", fault.name) for fault in FAULTS if "merg" not in fault.name),
        *(
            ("swin", name)
            for name in ("k and v swapped", "merging in unfold order", "positions never loaded")
        ),
    ],
)
def test_the_file_alone_shows_the_fault(model, name, ports, tmp_path):
    fault = BY_NAME[name]
    path = planted(ports[model], fault, tmp_path)
    result = weightport.verify(path, images=2) if fault.rule in NEEDS_A_RUN else weightport.inspect(path)
    (found,) = alarms(result)
    assert found.rule == fault.rule and fault.words in found.message


@pytest.mark.parametrize(
    ("model", "name", "words"),
    [
        ("swin", "q and k swapped", "q and k are swapped"),
        ("swin", "merging in unfold order", "the other framework's order"),
        ("dinov2", "layer scale dropped", "layer scales were dropped"),
    ],
)
def test_the_source_shows_the_first_layer_that_differs_and_why(model, name, words, ports, tmp_path):
    result = weightport.verify(
        planted(ports[model], BY_NAME[name], tmp_path), against=MODELS[model], images=1
    )
    (found,) = (finding for finding in alarms(result) if finding.rule == "differs-from-source")
    assert words in found.message
    assert found.where.startswith(("blocks.0.", "layers.0.blocks.0.attn.qkv", "layers.1.downsample"))


def test_the_source_shows_a_wrong_activation(ports, tmp_path):
    fault = BY_NAME["half the heads"]._replace(
        plant=lambda port: port.config["model_args"].update(act_layer="quick_gelu") or True
    )
    result = weightport.verify(planted(ports["dinov2"], fault, tmp_path), against=MODELS["dinov2"], images=1)
    (found,) = alarms(result)
    assert found.severity == "error" and "activation" in json.dumps([found.message, found.remedy])


@pytest.mark.parametrize(
    ("model", "format", "options"),
    [("dinov2", "torchvision-pth", {"image_size": 224}), ("swin", "mmdet-pth", {})],
)
def test_our_own_conversion_raises_no_alarm_against_its_source(model, format, options, tmp_path):
    weights = weightport.convert(MODELS[model], format, tmp_path / "out.pth", **options).outputs[0]
    assert alarms(weightport.verify(weights, against=MODELS[model], images=1)) == []


def test_the_head_count_of_a_bare_file_is_read_off_its_weights(ports, tmp_path):
    np.savez(path := tmp_path / "bare.npz", **ports["dinov2"].arrays)
    assert alarms(weightport.inspect(path)) == []
    (found,) = alarms(weightport.inspect(path, conventions={"attention_heads": 3}))
    assert "trained with 6 heads" in found.message and "attention_heads=6" in found.remedy
