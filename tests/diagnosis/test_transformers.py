"""Faults planted in a real DINOv2 and a real Swin are named, from the file alone and against the source."""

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
    assert (found.severity, found.where) == (
        "error",
        "blocks.0.mlp.fc2.weight",
    ) and "activation" in found.remedy


def test_our_own_conversion_raises_no_alarm_against_its_source(tmp_path):
    done = weightport.convert(MODELS["dinov2"], "torchvision-pth", tmp_path / "out.pth", image_size=224)
    assert alarms(weightport.verify(done.outputs[0], against=MODELS["dinov2"], images=1)) == []


def test_a_difference_that_depends_on_the_image_size_is_called_so(tmp_path):
    weights = weightport.convert(MODELS["swin"], "mmdet-pth", tmp_path / "out.pth").outputs[0]
    result = weightport.verify(weights, against=MODELS["swin"], images=1)
    (found,) = (finding for finding in result.findings if finding.rule == "differs-from-source")
    assert alarms(result) == [] and "At 448 pixels the two agree" in found.evidence[-1]
    assert found.where.startswith("backbone.stages.3.blocks.1.")
    assert "window_shift" in found.evidence[0] and "only at some image sizes" in found.evidence[0]


def test_a_difference_that_stays_at_a_larger_size_is_a_warning(tmp_path):
    weights = weightport.convert(MODELS["swin"], "mmdet-pth", tmp_path / "out.pth").outputs[0]
    bound = weightport.convert(MODELS["swin"], "timm-safetensors", tmp_path / "timm", image_size=224)
    (found,) = alarms(weightport.verify(weights, against=bound.outputs[0], images=1))
    assert (found.rule, found.severity) == ("differs-from-source", "warning")


def test_the_head_count_of_a_bare_file_is_read_off_its_weights(ports, tmp_path):
    np.savez(path := tmp_path / "bare.npz", **ports["dinov2"].arrays)
    assert alarms(weightport.inspect(path)) == []
    (found,) = alarms(weightport.inspect(path, conventions={"attention_heads": 3}))
    assert "trained with 6 heads" in found.message and "attention_heads=6" in found.remedy


@pytest.mark.parametrize(("converts", "remedy"), [(False, "convert_weights = True"), (True, None)])
def test_mmdetection_loads_a_swin_of_its_authors_only_if_told_to_rename_it(converts, remedy, tmp_path):
    weights = weightport.convert(MODELS["swin"], "swin-pth", tmp_path / "authors.pth").outputs[0]
    ours, config = weightport.convert(MODELS["swin"], "mmdet-pth", tmp_path / "mm.pth").outputs
    text = config.read_text().partition("# weightport:")[0].replace(str(ours), str(weights))
    config.write_text(text.replace("convert_weights=False", f"convert_weights={converts}"))
    found = [
        one.remedy
        for one in weightport.inspect(weights, config=config).findings
        if one.rule == "loads-nothing"
    ]
    assert [remedy in text for text in found] == [True] * bool(remedy)
