"""`load_into` fills a module so that it computes what the source did, or leaves it as it was."""

import copy
from collections import OrderedDict

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

import weightport
from weightport import ChecksFailed, WeightportError


def net(classes=10, depth=3, names=("stem", "blocks", "fc")):
    blocks = (nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)) for _ in range(depth))
    layers = nn.Linear(4, 6), nn.Sequential(*blocks), nn.Linear(6, classes)
    return nn.Sequential(OrderedDict(zip(names, layers, strict=True))).eval()


def trained(model):
    for values in (v for v in model.state_dict().values() if v.is_floating_point()):
        values *= 1 + 0.2 * torch.rand_like(values)
        values += 0.01 * torch.rand_like(values)
    return model.eval()


def assert_same(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def refusal(module, source, *arguments, **options):
    before = copy.deepcopy(module)
    with pytest.raises(WeightportError) as error:
        weightport.load_into(module, source, *arguments, **options)
    assert_same(module, before)
    return error.value


def test_wrappers_are_found_on_both_sides_and_every_tensor_is_accounted_for(tmp_path):
    theirs, mine = trained(net()), net()
    state = {f"module.{key}": values for key, values in theirs.state_dict().items()}
    torch.save(
        {"state_dict": state, "optimizer": {"state": {0: {"m": torch.ones(6)}}}}, tmp_path / "last.pth"
    )

    result = weightport.load_into(nn.ModuleDict({"_orig_mod": mine}), tmp_path / "last.pth")

    assert_same(mine, theirs)
    assert (result.how, result.findings, result.kept) == ("names", (), {})
    assert [keys for (keys,) in result.loaded.values()] == list(state)
    assert result.unused == {"optimizer.state.0.m": "training state"}
    assert list(tmp_path.iterdir()) == [tmp_path / "last.pth"]


def test_the_average_is_taken_unless_another_network_is_named():
    raw, average, mine = trained(net()), trained(net()), net()
    both = {"model": raw.state_dict(), "model_ema": average.state_dict()}
    assert [finding.rule for finding in weightport.load_into(mine, both).findings] == ["several-networks"]
    assert_same(mine, average)
    weightport.load_into(mine, both, network="model")
    assert_same(mine, raw)


def test_two_networks_that_fit_equally_well_are_not_chosen_between():
    error = refusal(net(), {"left": trained(net()).state_dict(), "right": trained(net()).state_dict()})
    assert error.findings[0].rule == "guessed-pairing"


def test_a_new_head_stays_and_is_reported():
    theirs, mine = trained(net()), net(classes=3)
    head = mine.fc.weight.clone()
    result = weightport.load_into(mine, theirs)
    assert_same(mine.blocks, theirs.blocks)
    assert mine.fc.weight.equal(head)
    assert list(result.kept) == list(result.unused) == ["fc.weight", "fc.bias"]
    assert [finding.rule for finding in result.findings] == ["unfilled-tensors", "unused-tensors"]
    assert "23 of the module's 25 tensors" in repr(result)


def test_a_backbone_goes_into_its_place_in_a_larger_module():
    theirs, mine = trained(net()), nn.ModuleDict({"head": nn.Linear(10, 2), "backbone": net()})
    assert list(weightport.load_into(mine, theirs).kept) == ["head.weight", "head.bias"]
    assert_same(mine.backbone, theirs)


@pytest.mark.parametrize("lost", ["blocks.1.0.", "blocks.2.", "blocks.0.1.running_var", "stem."])
def test_a_hole_is_an_error_whose_remedy_works(lost):
    state = {key: values for key, values in trained(net()).state_dict().items() if not key.startswith(lost)}
    error = refusal(mine := net(), state)
    assert isinstance(error, ChecksFailed)
    assert error.where.startswith(lost)
    keep = eval(error.remedy.partition("keep=")[2])
    kept = weightport.load_into(mine, state, keep=keep).kept
    assert set(kept) == {key for key in mine.state_dict() if key.startswith(lost)}


def test_other_names_are_paired_where_that_needs_no_guess():
    config = transformers.BertConfig(
        hidden_size=8, num_hidden_layers=3, num_attention_heads=2, intermediate_size=20
    )
    theirs = trained(transformers.BertModel(config).encoder)
    layer = nn.TransformerEncoderLayer(8, 2, 20, activation="gelu", layer_norm_eps=1e-12, batch_first=True)
    mine = nn.TransformerEncoder(layer, 3).eval()
    result = weightport.load_into(mine, theirs)
    assert (result.how, result.findings) == ("draft", ())
    x = torch.randn(2, 5, 8)
    torch.testing.assert_close(mine(x), theirs(x).last_hidden_state)


def test_an_eps_that_the_module_lacks_is_reported():
    theirs, mine = net(), net()
    theirs.blocks[1][1].eps = 1e-3
    (finding,) = weightport.load_into(mine, theirs).findings
    assert finding.items == ("blocks.1.1: 0.001, not 1e-05",)


def test_a_head_that_no_layout_describes_is_loaded_beside_a_converted_body():
    config = transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    theirs = nn.ModuleDict({"encoder": transformers.ResNetModel(config), "neck": nn.Conv2d(512, 8, 3)})
    mine = nn.ModuleDict({"body": torchvision.models.resnet18(), "neck": nn.Conv2d(512, 8, 3)})
    mine.body.fc = nn.Identity()
    result = weightport.load_into(mine, theirs)
    assert (result.how, result.kept, result.unused) == ("transformers to torchvision", {}, {})
    assert_same(mine.neck, theirs.neck)


def test_a_guess_is_refused_and_a_table_settles_it(tmp_path):
    theirs, mine = (nn.ModuleDict({name: nn.Linear(4, 4) for name in ns}) for ns in (["y", "x"], ["p", "n"]))
    assert "draft_table" in refusal(mine, theirs).remedy
    table = weightport.draft_table(theirs, mine, tmp_path / "table.yaml").outputs[0]
    assert weightport.load_into(mine, theirs, table).how == "table"
    assert_same(mine.p, theirs.y)


def test_a_choice_between_equal_values_is_no_guess():
    theirs, mine = (nn.ModuleDict({name: nn.LayerNorm(4) for name in ns}) for ns in (["y", "x"], ["p", "n"]))
    weightport.load_into(trained(mine), theirs)
    assert_same(mine.n, theirs.x)
    assert weightport.draft_table(theirs, mine).guesses  # a table may go on to serve other weights


def test_a_known_layout_is_converted_and_its_input_is_reported(tmp_path):
    theirs, mine = torchvision.models.resnet18(), torchvision.models.resnet18(num_classes=3).eval()
    theirs(torch.randn(4, 3, 32, 32))  # moves the statistics
    table = tmp_path / "folded.yaml"  # a layout whose norms have no statistics
    table.write_text(
        "version: 2\ninclude: {torchvision-resnet: ''}\nconventions: {input: minus-one-to-one}\n"
        "leaves: {conv: {weight: _w, bias: _b}, affine: {weight: _s, bias: _b}}\ndrops: [classifier]"
    )
    options = {"mapping": table, "input": "minus-one-to-one"}
    folded = weightport.convert(theirs, "folded-npz", tmp_path / "r18.npz", **options).outputs[0]

    result = weightport.load_into(mine, folded, mapping=table)

    assert result.how == "folded to torchvision"
    assert result.loaded["bn1.weight"] == ("bn1_s",)
    assert (
        "mean (127.5, 127.5, 127.5)"
        in next(f for f in result.findings if f.rule == "other-conventions").items[0]
    )
    assert list(result.kept) == ["fc.weight", "fc.bias"]
    theirs.fc = mine.fc = nn.Identity()
    image = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(mine(image), theirs.eval()(image))


def test_a_convention_that_the_module_lacks_is_reported():
    with torch.device("meta"):
        mine = torchvision.models.ResNet(
            torchvision.models.resnet.Bottleneck, [3, 4, 6, 3], width_per_group=1
        )
    mine = mine.to_empty(device="cpu")
    state = {key: torch.ones_like(values) for key, values in mine.state_dict().items()}
    (finding,) = weightport.load_into(mine, state, conventions={"stride_in": "1x1"}).findings
    assert finding.items == ("stride_in: 1x1, not 3x3",)


@pytest.mark.parametrize(("value", "words"), [(float("nan"), "NaN"), (1e6, "too large")])
def test_values_that_cannot_serve_change_nothing(value, words):
    state = trained(net()).state_dict()
    state["fc.bias"][0] = value
    assert words in refusal(net().half(), state).message


def test_bfloat16_comes_through_exactly():
    theirs, mine = trained(net()).bfloat16(), net().bfloat16()
    weightport.load_into(mine, theirs)
    assert_same(mine, theirs)


def test_tied_tensors_do_not_take_two_values():
    theirs, mine = (nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)) for _ in range(2))
    mine[1].weight = mine[0].weight
    assert "tied" in refusal(mine, theirs).message


def test_a_hook_that_fails_halfway_leaves_the_module_as_it_was():
    mine = net()
    before = copy.deepcopy(mine)
    mine.fc.register_load_state_dict_pre_hook(lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        weightport.load_into(mine, trained(net()))
    assert_same(mine, before)


def test_mistakes_are_named(tmp_path):
    (table := tmp_path / "t.yaml").write_text("version: 2\ntensors: {stem.weight: fc.weight}")
    assert refusal(net(), net(), table).findings[0].rule == "misshapen-tensors"
    assert "matches heads" in refusal(net(), net(), keep="heads").message
    assert "Nothing in" in refusal(net(), {"w": torch.ones(7, 7)}).message
    with pytest.raises(TypeError, match="The module comes first"):
        weightport.load_into("model.pth", net())


@pytest.mark.parametrize(
    "build",
    [
        lambda: torchvision.models.VisionTransformer(32, 16, 2, 1, 64, 256),
        lambda: timm.create_model("convnext_atto", conv_mlp=False, norm_eps=1e-5, depths=[1] * 4),
        lambda: torchvision.models.SwinTransformer([4, 4], 32, [2, 2, 6, 2], [1, 2, 4, 8], [7, 7]),
    ],
)
def test_a_live_transformer_or_convnext_is_read_with_its_own_eps(build):
    module = build()
    result = weightport.inspect(module)
    assert result.conventions.layer_norm_eps == next(m.eps for m in module.modules() if hasattr(m, "eps"))
    assert "unread-options" not in {finding.rule for finding in result.findings}
