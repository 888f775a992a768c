"""Published ViTs and Swins in every target, and all three families in MMDetection. `-s` shows the errors."""

import numpy as np
import pytest
import torch
import transformers

import weightport
from tests.support.modern import error, loaded, noise, our_outputs, outputs, saved
from tests.support.peers import run_in
from tests.support.places import ROOT
from tests.support.recordings import FOLDER, PROBE, Recording, assert_same_detections

PEERS = ROOT / "tests" / "conversion" / "peers"
PUBLISHED = {
    "google/vit-base-patch16-224": transformers.ViTForImageClassification,
    "facebook/dinov2-small": transformers.Dinov2Model,
    "microsoft/swin-tiny-patch4-window7-224": transformers.SwinForImageClassification,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_gives_its_features_in_each_target(name, tmp_path):
    pixels = noise(224, 224)[:1]
    expected = outputs(PUBLISHED[name].from_pretrained(name).eval(), pixels)
    for format in ("timm-safetensors", "transformers-safetensors", "transformers-v5-pth", "torchvision-pth"):
        weights = tmp_path / format / ("model.safetensors" if format.endswith("tensors") else "model.pth")
        weights.parent.mkdir()
        assert weightport.convert(f"hf://{name}", format, weights, image_size=224, strict=True).written
        print(
            f"{name} {format}: {(measured := error(outputs(loaded(format, weights), pixels), expected)):.1e}"
        )
        assert measured < 1e-4


@pytest.mark.peers
def test_a_body_gives_its_features_in_mmdetection(tmp_path):
    small = [
        "timm/deit-distilled",
        "timm/deit3",
        "timm/clip",
        "transformers/dinov2-swiglu",
        "transformers/swin-backbone",
        "transformers/convnext-backbone",
    ]
    sources = {name: saved(name, tmp_path / name.replace("/", "-")) for name in small}
    sources |= {name: (kind.from_pretrained(name).eval(), f"hf://{name}") for name, kind in PUBLISHED.items()}
    np.save(tmp_path / "pixels.npy", (pixels := noise(336, 448)[:1]).numpy())  # whole patches of 14 and of 16
    configs = {
        name: weightport.convert(path, "mmdet-pth", tmp_path / f"{number}.pth").outputs[1]
        for number, (name, (_, path)) in enumerate(sources.items())
    }
    run_in("mmdet", PEERS / "mmdet_backbones.py", tmp_path / "pixels.npy", *configs.values())
    for name, (model, path) in sources.items():
        theirs = torch.from_numpy(np.load(f"{configs[name]}.npy")).flatten(2).mT, None
        # timm resamples positions otherwise than mmpretrain, which convert reports.
        expected = (
            our_outputs(path, pixels, conventions={"position_resampling": "plain"})[0]
            if name.startswith("timm")
            else outputs(model, pixels)
        )
        print(f"{name}: {(measured := error(theirs, expected)):.1e}")
        assert measured < 1e-4


@pytest.mark.peers
def test_a_swin_detector_that_we_write_detects_in_mmdetection_what_was_recorded(tmp_path):
    recording = Recording("mmdet-mask-swin-t")
    source = weightport.convert(
        recording.save(tmp_path),
        "detectron2-pkl",
        tmp_path / "d2.pkl",
        config=FOLDER / recording.name / "config.py",
    )
    config = weightport.convert(source.outputs[0], "mmdet-pth", tmp_path / "back.pth").outputs[1]
    run_in("mmdet", PEERS / "in_mmdet.py", config, tmp_path / "out.npz", "detect", PROBE)
    with np.load(tmp_path / "out.npz") as found:
        assert not len(found["missing"]) and not len(found["unused"])
        assert_same_detections(
            {key: found[f"{key}0"] for key in ("boxes", "scores", "classes", "masks")}, recording.outputs
        )
