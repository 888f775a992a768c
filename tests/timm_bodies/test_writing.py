"""What is written for timm has the keys and shapes that timm's own model asks for."""

import pytest
import timm

from tests.support.listings import hollow, open_arrays, planned, shapes_of, torch_shapes
from weightport.model.timm_index import description_of
from weightport.tables.timm_rows import lacking_keys

BIASED = ("efficientformerv2_s0", "vgg11_bn")  # their convolutions have a bias, although a norm follows


def one_of_each_file():
    usable = (name for name in timm.list_models(pretrained=False) if not description_of(name).problem)
    return {description_of(name).file: name for name in sorted(usable, reverse=True)}.values()


def lost_or_changed(name):
    shapes = torch_shapes(lambda: timm.create_model(name))
    checkpoint = open_arrays(hollow(shapes), body=name).checkpoint
    if checkpoint.architecture.body.NAME != "timm":
        return []
    written = shapes_of(planned(checkpoint, "timm-safetensors").tensors)
    reported = lacking_keys(checkpoint)  # index tables, of which `convert` warns
    return [key for key, (shape, _) in shapes.items() if written.get(key) != shape and key not in reported]


@pytest.mark.parametrize("name", BIASED)
def test_a_bias_before_a_norm_is_kept(name):
    assert lost_or_changed(name) == []


@pytest.mark.slow
def test_a_model_of_each_of_timms_files_gets_all_its_keys_back():
    lost = {name: keys[:3] for name in one_of_each_file() if (keys := lost_or_changed(name))}
    assert lost == {}
