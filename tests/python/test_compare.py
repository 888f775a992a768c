"""`compare` stays quiet on two implementations of one function, and finds a fault that is put into one."""

import copy

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

import weightport

IMAGES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def lively(module):
    torch.manual_seed(0)
    for name, values in module.state_dict().items():
        if values.is_floating_point():
            values += (
                0.1 * (torch.rand if "var" in name else torch.randn)(values.shape) / values[0].numel() ** 0.5
            )
    return module.eval()


def resnet():
    torch.manual_seed(0)
    model = torchvision.models.resnet.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], 5)
    model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(128, 5)
    return lively(model)


def vits():
    """torchvision's, with MultiheadAttention, and timm's, which has other names and modules."""
    torch.manual_seed(0)
    theirs = lively(torchvision.models.VisionTransformer(32, 8, 2, 4, 16, 64, num_classes=5))
    mine = timm.models.VisionTransformer(32, 8, num_classes=5, embed_dim=16, depth=2, num_heads=4).eval()
    values = list(theirs.state_dict().values())
    values.insert(1, values.pop(3))  # the positions come after the patches in torchvision
    mine.load_state_dict(dict(zip(mine.state_dict(), values, strict=True)))
    return theirs, mine


def swap_statistics(model):
    norm = model.layer2[0].bn1
    norm.weight, norm.bias = norm.bias, norm.weight


def setting(path, name, value):
    return lambda model: setattr(model.get_submodule(path), name, value)


@pytest.mark.parametrize(
    ("fault", "layer", "cause"),
    [
        (setting("layer1.0.bn2", "eps", 1e-3), "layer1.0.bn2", "eps"),
        (setting("layer2.0.downsample.1", "eps", 1.1e-5), "layer2.0.downsample.1", "eps"),
        (setting("layer2.0.conv2", "padding_mode", "reflect"), "layer2.0.conv2", "padding"),
        (setting("conv1", "padding", (2, 2)), "conv1", "padding"),
        (setting("maxpool", "padding", 0), "maxpool", "padding"),
        (setting("layer1.0", "relu", nn.LeakyReLU()), "layer1.0.relu", "activation"),
        (setting("", "relu", nn.Identity()), "layer1.0.conv1", "activation"),
        (setting("", "avgpool", nn.AdaptiveMaxPool2d(1)), "avgpool", "kind of layer"),
        (lambda model: model.train(), "bn1", "train mode"),
        (lambda model: model.layer2[0].conv1.reset_parameters(), "layer2.0.conv1", "weights"),
        (lambda model: model.layer1[0].bn1.reset_running_stats(), "layer1.0.bn1", "weights"),
        (lambda model: model.conv1.weight.data.copy_(model.conv1.weight.flip(1)), "conv1", "weights"),
        (swap_statistics, "layer2.0.bn1", "weights"),
    ],
)
def test_a_fault_in_a_resnet_is_found_and_neither_module_changes(fault, layer, cause):
    theirs = resnet()
    mine = copy.deepcopy(theirs)
    fault(mine)
    before, seed, example = copy.deepcopy(mine.state_dict()), torch.get_rng_state(), IMAGES.clone()
    result = weightport.compare(theirs, mine, example)
    assert (result.ok, result.first.mine, result.cause) == (False, layer, cause)
    torch.testing.assert_close(
        (mine.state_dict(), torch.get_rng_state(), example), (before, seed, IMAGES), rtol=0, atol=0
    )
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in mine.modules())


@pytest.mark.parametrize(
    ("fault", "theirs", "mine", "cause"),
    [
        (lambda model: None, None, None, None),
        (setting("blocks.1.norm2", "eps", 1e-5), "encoder_layer_1.ln_2", "blocks.1.norm2", "eps"),
        (setting("blocks.0.mlp", "act", nn.GELU("tanh")), "layer_0.mlp.1", "blocks.0.mlp.act", "activation"),
        (setting("blocks.1.mlp", "drop1", nn.Dropout()), "layer_1.mlp.2", "blocks.1.mlp.drop1", "train mode"),
        (lambda model: model.pos_embed.data.normal_(), "layer_0.ln_1", "blocks.0.norm1", "weights"),
    ],
)
def test_a_fault_is_found_across_two_libraries(fault, theirs, mine, cause):
    modules = vits()
    fault(modules[1])
    result = weightport.compare(*modules, IMAGES)
    assert (result.ok, result.cause) == (cause is None, cause)
    assert cause is None or (result.first.theirs.endswith(theirs) and result.first.mine == mine)
    assert weightport.compare(*modules[::-1], IMAGES).cause == cause


def test_a_norm_that_holds_its_activation_is_compared_before_it():
    theirs = lively(nn.Sequential(nn.BatchNorm2d(3), nn.ReLU(), nn.Conv2d(3, 2, 1)))
    mine = nn.Sequential(timm.layers.BatchNormAct2d(3, act_layer=nn.SiLU), theirs[2]).eval()
    mine[0].load_state_dict(theirs[0].state_dict())
    result = weightport.compare(theirs, mine, IMAGES)
    assert (result.first.theirs, result.first.mine, result.cause) == ("1", "0.act", "activation")


def folded(model):
    for block in (model, model.layer1[0], model.layer2[0]):
        block.conv1, block.bn1 = nn.utils.fuse_conv_bn_eval(block.conv1, block.bn1), nn.Identity()
    return model


@pytest.mark.parametrize("change", [folded, nn.DataParallel, nn.Module.half, nn.Module.double])
def test_another_way_to_the_same_function_is_no_fault(change):
    result = weightport.compare(resnet(), change(resnet()), IMAGES)
    assert (result.ok, result.first, result.findings) == (True, None, ())


def test_a_fault_after_a_folded_norm_is_not_blamed_on_it():
    mine = folded(resnet())
    mine.layer2[0].bn2.eps = 1e-3
    assert weightport.compare(resnet(), mine, IMAGES).first.mine == "layer2.0.bn2"


class Small(nn.Module):
    def __init__(self, between, last=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.one, self.two, self.between, self.last = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3), between, last

    def forward(self, x, shift=0):
        return {"out": self.last(self.two(self.between(self.one(x + shift))))}


@pytest.mark.parametrize(
    ("theirs", "mine", "place", "words"),
    [
        ([F.gelu], [F.relu], "two", "theirs computes gelu() where mine computes relu()"),
        ([lambda x: F.pad(x, (0, 2))], [lambda x: F.pad(x, (1, 1))], "two", "theirs computes pad((0, 2)"),
        ([F.relu], [F.relu, torch.sigmoid], "the output", "nothing where mine computes sigmoid()"),
    ],
)
def test_functions_between_layers_are_named(theirs, mine, place, words):
    (finding,) = weightport.compare(Small(*theirs), Small(*mine), {"x": IMAGES.numpy(), "shift": 1}).findings
    assert finding.where == place
    assert words in finding.message


def test_a_mask_that_is_made_in_float32_does_not_spoil_attention():
    def fused(x):
        return F.scaled_dot_product_attention(x, x, x, nn.Transformer.generate_square_subsequent_mask(30))

    def plain(x):
        return (x @ x.mT / 30**0.5 + nn.Transformer.generate_square_subsequent_mask(30)).softmax(-1) @ x

    result = weightport.compare(Small(fused), Small(plain), IMAGES)
    assert (result.error < 1e-12, result.not_checked) == (True, ())


def only_float32(x):
    assert x.dtype == torch.float32
    return x


def test_a_module_that_cannot_run_in_float64_is_compared_as_it_is():
    result = weightport.compare(Small(only_float32), Small(lambda x: only_float32(x).relu()), (IMAGES, 1))
    assert (result.cause, len(result.not_checked)) == ("activation", 1)


def test_what_a_layer_caches_is_not_left_in_float64():
    attention = timm.models.levit.Attention(8, 2, 2, resolution=2)
    attention.eval()
    assert weightport.compare(attention, attention, torch.ones(1, 4, 8)).ok
    assert attention.attention_bias_cache == {}


def test_an_example_that_does_not_fit_is_refused():
    with pytest.raises(weightport.WeightportError, match="theirs does not run on the example"):
        weightport.compare(Small(F.relu), Small(F.relu), torch.zeros(3))


def test_named_outputs_are_paired_by_name_and_not_by_order():
    theirs = Small(F.relu, lambda x: {"boxes": x, "scores": x.sigmoid()})
    reordered = Small(F.relu, lambda x: {"scores": x.sigmoid(), "boxes": x})
    swapped = Small(F.relu, lambda x: {"scores": x, "boxes": x.sigmoid()})
    assert weightport.compare(theirs, reordered, IMAGES).ok
    assert not weightport.compare(theirs, swapped, IMAGES).ok


def test_an_output_that_only_one_side_gives_is_listed_as_not_checked():
    result = weightport.compare(Small(F.relu, lambda x: (x, x.sigmoid())), Small(F.relu), IMAGES)
    assert (result.ok, [skip.reason for skip in result.not_checked]) == (True, ["theirs gives 2, and mine 1"])
    assert "theirs gives 2, and mine 1" in repr(result)
