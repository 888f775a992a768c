"""ViT, Swin and ConvNeXt, against live timm, transformers and torchvision in both directions."""

from copy import deepcopy

import pytest
import torch

import weightport
from tests.support.modern import SOURCES, error, loaded, noise, our_outputs, outputs, saved
from weightport.reading.opening import open_checkpoint

TARGETS = ["timm-safetensors", "transformers-safetensors", "transformers-v5-pth", "torchvision-pth"]
_REGISTERS, _CLIP = "no registers", "no norm before its blocks"
REFUSED = {
    "torchvision-pth": {
        "timm/deit-distilled": "no distillation token",
        "transformers/deit": "no distillation token",
        "timm/mae": "reads the patches' mean",
        "timm/registers": _REGISTERS,
        "transformers/registers": _REGISTERS,
        "timm/swiglu": "no SwiGLU",
        "transformers/dinov2-swiglu": "the patches' mean too",
        "timm/clip": _CLIP,
        "transformers/clip": _CLIP,
        "timm/convnext-norm-first": "normalises after pooling",
        "timm/convnext-v2": "no GRN",
        "transformers/convnext-v2": "no GRN",
    },
    "timm-safetensors": {"transformers/dinov2-swiglu": "the patches' mean too"},
    "transformers": {
        "timm/mae": "reads the patches' mean",
        "timm/clip": "projection without a bias",
        "timm/convnext-norm-first": "normalises after pooling",
    },
}


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    made = {}
    return lambda name: (
        made.get(name) or made.setdefault(name, saved(name, tmp_path_factory.mktemp("source")))
    )


def own_size(path):
    body = open_checkpoint(path).checkpoint.architecture.body
    return (getattr(body, "image_size", 96),) * 2


def sizes_of(source, own):
    """Its own, and others that its framework runs: not square, and if it can, not whole patches."""
    if source == "torchvision/vit":
        return [own]
    if "swin" in source:
        return [own, (100, 152), (96, 200)] if source.startswith("timm") else [own, (101, 150), (96, 200)]
    return [own, (112, 224)] if source.startswith("timm") and "convnext" not in source else [own, (45, 101)]


@pytest.mark.parametrize("source", SOURCES)
def test_a_frameworks_file_computes_what_its_model_does(source, source_of):
    model, path = source_of(source)
    for size in sizes_of(source, own_size(path)):
        ours, opened = our_outputs(path, noise(*size))
        assert error(ours, outputs(deepcopy(model), noise(*size))) < 2e-5, size  # a Swin remembers sizes
    assert [finding for finding in opened.findings if finding.severity != "note"] == []
    assert not opened.accounting.unread


@pytest.mark.parametrize("source", [source for source in SOURCES if source.startswith("transformers")])
def test_a_state_dict_of_transformers_5_reads_like_its_published_file(source, source_of, tmp_path):
    model, path = source_of(source)
    torch.save(model.state_dict(), tmp_path / "state.pth")
    published, state = (open_checkpoint(one).checkpoint for one in (path, tmp_path / "state.pth"))
    assert list(state.modules) == list(published.modules)
    for (_, one), (_, other) in zip(state.tensors(), published.tensors(), strict=True):
        assert (one.load() == other.load()).all()


@pytest.mark.parametrize("format", TARGETS)
@pytest.mark.parametrize("source", SOURCES)
def test_a_converted_file_loads_strictly_and_computes_what_its_source_did(
    source, format, source_of, tmp_path
):
    model, path = source_of(source)
    weights = tmp_path / ("model.safetensors" if format.endswith("safetensors") else "model.pth")
    if reason := REFUSED.get(format, REFUSED["transformers"]).get(source):
        with pytest.raises(weightport.WeightportError, match=reason):
            weightport.convert(path, format, weights)
        return
    converted = weightport.convert(path, format, weights)
    pixels, inexact = noise(*own_size(path)), {d.name for d in converted.differences if not d.exact}
    theirs = outputs(loaded(format, weights), pixels)
    ours, opened = our_outputs(weights, pixels)
    assert error(ours, theirs) < 2e-5
    assert [finding for finding in opened.findings if finding.severity != "note"] == []
    assert opened.format == format
    assert (error(theirs, outputs(model, pixels)) < 1e-4) == (
        not source.endswith("backbone") or format.startswith("transformers")
    ), inexact
    assert not source.endswith("backbone") or format.startswith("transformers") or "output norms" in inexact


@pytest.mark.parametrize(
    ("source", "format", "side"),
    [
        ("transformers/dinov2", "torchvision-pth", 98),
        ("transformers/vit", "timm-safetensors", 32),
        ("timm/vit", "torchvision-pth", 48),
        ("timm/registers", "transformers-safetensors", 140),
        ("transformers/swin", "timm-safetensors", 192),
    ],
)
def test_image_size_gives_the_sources_features_at_that_size(source, format, side, tmp_path):
    model, path = saved(source, tmp_path / "source")
    weights = tmp_path / ("model.safetensors" if format.endswith("safetensors") else "model.pth")
    weightport.convert(path, format, weights, image_size=side)
    assert (
        error(outputs(loaded(format, weights), noise(side, side)), outputs(model, noise(side, side))) < 1e-4
    )


@pytest.mark.parametrize(
    ("source", "side", "message"),
    [
        ("transformers/dinov2", 100, "--image-size 98"),
        ("transformers/dinov2", -14, "--image-size 14"),
        ("transformers/swin", 100, "multiple of 96"),
        ("transformers/convnext", 224, "for a bare ViT or Swin"),
    ],
)
def test_an_image_size_that_cannot_be_built_is_refused(source, side, message, source_of, tmp_path):
    with pytest.raises(weightport.WeightportError, match=message):
        weightport.convert(
            source_of(source)[1], "timm-safetensors", tmp_path / "out.safetensors", image_size=side
        )
    assert not list(tmp_path.iterdir())
