"""Which of timm's architectures a file is, and what happens when the name or the tensors are wrong."""

import json
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.numpy import load_file

import weightport
from tests.support.cli import run
from tests.support.places import ROOT
from tests.support.timm_models import drawn, last_map, model_folder
from weightport import WeightportError
from weightport.containers.reading import read_tensors
from weightport.detector.backbone import Backbone
from weightport.detector.bodies import timm_models
from weightport.detector.bodies.timm_tracing import describe
from weightport.model import timm_index
from weightport.reading.opening import open_checkpoint
from weightport.reading.timm_bodies import named_body

FROZEN = ROOT / "tests" / "data" / "timm"


def hollow(name, **arguments):
    shapes = timm_models.create_model(name, arguments, "meta").state_dict()
    return {
        key: np.broadcast_to(np.zeros((), "f" if value.is_floating_point() else "i8"), value.shape)
        for key, value in shapes.items()
    }


def body_of(source, **reading):
    opened = open_checkpoint(source, reading)
    assert opened.complete and all(finding.severity == "note" for finding in opened.findings)
    return opened.checkpoint.architecture.body


@pytest.mark.parametrize("name", ["test_efficientnet", "test_nfnet", "regnety_002", "resnest14d"])
def test_shapes_tell_an_architecture_under_any_prefix_and_with_any_classifier(name):
    state = {f"module.encoder.{key}": value for key, value in hollow(name, num_classes=7).items()}
    body = body_of({"state_dict": state, "epoch": 3})
    assert (body.name, body.classifier) == (name, 7)


def test_shapes_that_two_computations_share_are_listed_and_never_guessed():
    state = hollow("mobilenetv3_small_100")
    with pytest.raises(
        WeightportError, match=r"differently: mobilenetv3_small_100, tf_mobilenetv3_small_100\."
    ):
        open_checkpoint(state)
    checkpoint = open_checkpoint(state, {"body": "tf_mobilenetv3_small_100"}).checkpoint
    assert (checkpoint.conventions.norm_eps, checkpoint.conventions.mean) == (1e-3, (0.5, 0.5, 0.5))
    assert "--body tf_mobilenetv3_small_100" in checkpoint.arguments
    # As timm's training script saves it.
    assert body_of({"state_dict": state, "arch": "tf_mobilenetv3_small_100"}).name.startswith("tf_")


def test_a_tag_settles_an_input_in_which_published_weights_differ():
    state = hollow("mobilenetv3_large_100")
    notes = open_checkpoint(state, {"body": "mobilenetv3_large_100"}).findings
    assert [note.rule for note in notes] == ["assumed-convention"]
    tagged = open_checkpoint(state, {"body": "mobilenetv3_large_100.miil_in21k"})
    assert not tagged.findings and tagged.checkpoint.conventions.std == (1, 1, 1)


@pytest.mark.parametrize(
    ("held", "named", "said"),
    [
        ("test_efficientnet", "mobilenet_v3_large_100", "Did you mean mobilenetv3_large_100"),
        ("test_efficientnet", "hf-hub:someone/model", "timm has no architecture named"),
        ("test_efficientnet", "test_efficientnet.in22k", "one of its tags: r160_in1k"),
        ("test_efficientnet", "test_nfnet", "Its tensors fit test_efficientnet"),
        ("test_efficientnet", "resnet18", "Its tensors fit test_efficientnet"),
        ("regnety_002", "regnetx_002", "no place for s1.b1.se"),
        ("resnet18", "resnet34", "not the resnet34 that --body names, but a ResNet-18"),
        (
            "gemma4_vit_167m_enc",
            "gemma4_vit_167m_enc",
            "cannot be a detector's body: its layers cannot be listed",
        ),
    ],
)
def test_a_wrong_body_is_an_error_that_leads_on(held, named, said):
    with pytest.raises(WeightportError, match=said):
        open_checkpoint(hollow(held), {"body": named})


def test_a_head_without_biases_tells_two_architectures_apart():
    assert body_of(hollow("hrnet_w18_ssld")).name == "hrnet_w18_ssld"


def test_a_plain_vit_is_never_taken_for_a_rotary_one_with_its_shapes():
    pooled = hollow("vit_base_patch16_224", global_pool="avg") | {"my_head.weight": np.zeros((2, 768), "f")}
    assert open_checkpoint(pooled).checkpoint.architecture.body.NAME == "vit"
    doubts = open_checkpoint(hollow("qwen3_vit_306m")).findings
    assert "--body qwen3_vit_306m" in next(one.remedy for one in doubts if one.rule == "other-body")


def test_a_config_gives_a_model_no_arguments_but_its_own(tmp_path):
    folder = model_folder(tmp_path / "m", drawn("test_vit3"))
    config = (folder / "config.json").read_text().replace("test_vit3", "vit_base_patch16_siglip_224")
    (folder / "config.json").write_text(config.replace("160", "224"))
    assert named_body(read_tensors(folder), {}).body.arguments == "{}"


def test_a_hole_is_damage_and_not_another_network():
    state = hollow("regnety_002")
    del state["s3.b2.conv2.bn.running_var"], state["s4.b1.se.fc1.weight"]
    (finding,) = open_checkpoint(state).findings
    assert finding.items == ("s3.b2.conv2.bn.running_var", "s4.b1.se.fc1.weight")


def test_our_own_families_keep_the_architectures_that_they_describe():
    assert body_of(hollow("resnet18"), body="resnet18").NAME == "resnet"
    assert body_of(hollow("resnet18"), body="resnetblur18").name == "resnetblur18"


def test_a_module_is_built_with_its_own_arguments_or_refused_if_changed_since():
    model = timm.create_model("test_efficientnet_ln", drop_path_rate=0.1)
    assert body_of(model).name == "test_efficientnet_ln"  # its shapes are those of test_efficientnet_gn too
    model.conv_stem.stride = (1, 1)
    with pytest.raises(WeightportError, match=r"conv_stem\.stride has been changed"):
        open_checkpoint(model)


@pytest.mark.slow  # a new process builds the model
def test_a_config_with_arguments_is_followed_there_and_back_again(tmp_path):
    arguments = {"act_layer": "gelu", "channel_multiplier": 0.5}
    model, pixels = drawn("test_efficientnet", **arguments), torch.randn(1, 3, 64, 96)
    weightport.convert(
        model_folder(tmp_path / "in", model, **arguments), "safetensors", tmp_path / "a.safetensors"
    )
    stages = Backbone(open_checkpoint(tmp_path / "a.safetensors").checkpoint).stages(pixels)
    torch.testing.assert_close(stages["stage4"], last_map(model, pixels), rtol=1e-4, atol=1e-5)

    weightport.convert(tmp_path / "a.safetensors", "timm", f"{tmp_path}/out/")
    again = timm.create_model(f"local-dir:{tmp_path}/out", pretrained=True).eval()
    assert torch.equal(again(pixels), model(pixels))


@pytest.mark.parametrize("argument", ["checkpoint_path", "pretrained", "pretrained_cfg_overlay"])
def test_a_config_cannot_make_timm_read_or_download_anything(argument, tmp_path):
    folder = model_folder(tmp_path / "m", drawn("test_efficientnet"), **{argument: "other.pth"})
    result = run("inspect", folder)
    assert result.exit_code == 2 and "does not describe a network" in result.stderr


@pytest.mark.slow
def test_an_architecture_newer_than_the_index_is_built(monkeypatch):
    older = {"version": "1.0.0", "architectures": {}}
    indexed = timm_index.description_of("test_byobnet")
    monkeypatch.setattr(timm_index, "catalogue", lambda: older)
    assert timm_index.description_of.__wrapped__("test_byobnet") == indexed
    assert timm_index.description_of.__wrapped__("test_nothing") is None


@pytest.mark.parametrize("name", ["test_efficientnet_evos", "test_nfnet", "test_vit3"])
def test_the_index_is_what_the_installed_timm_gives(name):
    built = timm_index.Description.parse(json.dumps(describe(name, {})))
    assert built._replace(recipe="") == timm_index.description_of(name)._replace(recipe=""), "make timm-index"


def test_inspect_and_convert_import_neither_torch_nor_timm(tmp_path):
    folder = model_folder(tmp_path / "m", drawn("test_efficientnet"))
    script = (
        "import sys, weightport; weightport.inspect(sys.argv[1]);"
        "weightport.convert(sys.argv[1], 'safetensors', sys.argv[2]);"
        "assert not {'torch', 'timm'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, folder, tmp_path / "a.safetensors"], check=True)
    assert "body.blocks.0.0.bn1.running_var" in load_file(tmp_path / "a.safetensors")


def assert_frozen_file_computes_as_recorded():
    recorded = load_file(FROZEN / "features.safetensors")
    network = Backbone(open_checkpoint(FROZEN / "test_efficientnet.safetensors").checkpoint)
    stages = network.stages(torch.from_numpy(recorded["pixels"]))
    np.testing.assert_allclose(stages["stage4"].detach(), recorded["stage4"], rtol=1e-4, atol=1e-5)


def test_a_file_that_was_stored_under_timm_1_0_32_still_runs():
    assert_frozen_file_computes_as_recorded()


def test_layers_that_timm_has_renamed_are_found_by_its_own_filter(monkeypatch):
    create = timm_models.create_model

    def later_timm(*arguments):
        model = create(*arguments)
        model.stem_conv = model._modules.pop("conv_stem")
        model.conv_stem = lambda x: model.stem_conv(x)
        return model

    monkeypatch.setattr(timm_models, "create_model", later_timm)
    with pytest.raises(WeightportError, match=r"no conv_stem\.weight\.\n.*timm 1\.0\.32"):
        assert_frozen_file_computes_as_recorded()

    def rename(state, model):
        return {key.replace("conv_stem", "stem_conv"): value for key, value in state.items()}

    monkeypatch.setattr(timm.models.efficientnet, "checkpoint_filter_fn", rename, raising=False)
    assert_frozen_file_computes_as_recorded()
