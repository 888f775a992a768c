"""`map` pairs what it can prove, and marks the rest. Real pairs are judged in benchmarks/pairs."""

import re
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn

import weightport
from tests.support.cli import rules_of, run, run_json
from tests.support.listings import hollow, listing, open_arrays, torch_shapes
from weightport.containers.reading import read_tensors
from weightport.named_tensors.drafting.draft import draft
from weightport.named_tensors.rename_table import parse_rename_table

rng = np.random.default_rng(0)


def arrays(**shapes):
    return {key.replace("__", "."): rng.random(shape, np.float32) for key, shape in shapes.items()}


def applied(result, source):
    renamed = parse_rename_table(result.text, "table").apply(read_tensors(source).tensors)
    return {key: tensor.load() for key, tensor in renamed.tensors.items()}


def randomised(model):
    torch.manual_seed(0)
    for values in model.parameters():
        values.data += 0.2 * torch.randn_like(values)
    return model.eval()


def test_a_drafted_table_gives_the_same_outputs_in_another_library(tmp_path):
    theirs = randomised(torchvision.models.VisionTransformer(32, 16, 11, 2, 16, 64))
    mine = timm.models.VisionTransformer(32, embed_dim=16, depth=11, num_heads=2).eval()
    save_file(theirs.state_dict(), tmp_path / "theirs.safetensors")  # sorted: layer 10 comes before layer 2
    torch.save(mine.state_dict(), tmp_path / "mine.pth")
    source, table, output = (tmp_path / name for name in ("theirs.safetensors", "t.yaml", "o.safetensors"))

    status, report = run_json("map", source, tmp_path / "mine.pth", "-o", table, "--strict")
    assert (status, report["outputs"], report["findings"]) == (0, [str(table)], [])
    assert run("convert", source, "--rename", table, "--to", "safetensors", "-o", output).exit_code == 0

    mine.load_state_dict(load_file(output))
    image = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(mine(image), theirs(image))
    assert len(table.read_text().splitlines()) <= 25


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("detectron2-mask_rcnn_R_50_FPN", "mmdet-mask_rcnn_r50_fpn"),
        ("tensorpack-mask_rcnn_R50_FPN", "detectron-e2e_mask_rcnn_R-50-FPN"),
        ("keras-resnet50", "mxnet-gluon_resnet50_v1"),
    ],
)
def test_real_frameworks_names_are_paired_as_the_built_in_tables_read_them(source, target):
    theirs, ours = (open_arrays(hollow(listing(name))) for name in (source, target))
    rows = [
        r
        for r in draft(theirs.file.tensors, ours.file.tensors).pairings
        if r.target in ours.accounting.mapped
    ]
    assert [
        r for r in rows if theirs.accounting.mapped[r.sources[0]] != ours.accounting.mapped[r.target]
    ] == []
    assert sum(not row.doubt for row in rows) > 170


_NETWORKS = [
    torch_shapes(build)
    for build in (
        torchvision.models.resnet18,
        torchvision.models.squeezenet1_0,
        lambda: nn.Transformer(8, 2, 2, 2, 8, batch_first=True),
        lambda: timm.create_model("cait_xxs24_224", depth=2),
    )
]


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.sampled_from(_NETWORKS), st.randoms(use_true_random=True), st.sampled_from([0.3, 1.0]))
def test_whatever_the_words_and_their_order_no_wrong_pairing_is_sure(shapes, random, share):
    words, ranks = {}, {}

    def other_word(match):
        new = "".join(random.choices("fgjlmnprtxyz", k=6)) if random.random() < share else match[0]
        return words.setdefault(match[0], new)

    def renamed(key):
        layer, leaf = re.fullmatch(
            r"(.*?)([._](?:weight|bias|running_\w+|num_batches_tracked))?", key
        ).groups("")
        return re.sub("[a-z]+", other_word, layer) + leaf

    def place(key):
        parts = key.split(".")
        return [
            (ranks.setdefault(re.sub(r"\d", "", part), random.random()), part.zfill(30)) for part in parts
        ]

    names = {key: renamed(key) for key in sorted(shapes, key=place)}
    result = weightport.draft_table(hollow(shapes), hollow({names[key]: shapes[key] for key in names}))

    wrong = {target for target, (source, *_) in result.pairs.items() if names[source] != target}
    assert wrong <= result.guesses.keys()
    assert result.unfilled == ()


def test_layers_that_only_the_order_tells_apart_are_a_finding_and_a_comment(tmp_path):
    source = arrays(zeta__weight=(4, 4), alpha__weight=(4, 4), last__weight=(2, 4))
    target = arrays(one__weight=(4, 4), another__weight=(4, 4), end__weight=(2, 4))

    result = weightport.draft_table(source, target)

    assert result.pairs["one.weight"] == ("zeta.weight",)
    assert set(result.guesses) == {"one.weight", "another.weight"}
    assert [finding.where for finding in result.findings] == ["one.weight", "another.weight"]
    assert "one.weight: zeta.weight  # guess: alpha fits too" in result.text
    assert "end.weight: last.weight\n" in result.text


def test_q_k_and_v_go_by_their_names_and_not_their_order():
    source = arrays(**{f"attn__{name}_proj__weight": (4, 4) for name in ("k", "v", "q", "out")})
    result = weightport.draft_table(source, arrays(mha__in_proj_weight=(12, 4), mha__out_proj__weight=(4, 4)))
    expected = np.concatenate([source[f"attn.{name}_proj.weight"] for name in "qkv"])
    np.testing.assert_array_equal(applied(result, source)["mha.in_proj_weight"], expected)
    assert not result.guesses


@pytest.mark.parametrize("whole", ["query_key_value", "big"])
def test_a_fused_layer_that_may_hold_its_parts_otherwise_is_a_guess(whole):
    target = arrays(attn__q__weight=(4, 4), attn__k__weight=(4, 4), attn__v__weight=(4, 4))
    result = weightport.draft_table(arrays(**{f"attn__{whole}__weight": (12, 4)}), target)
    assert set(result.guesses) == set(target)


def test_a_square_matrix_is_transposed_as_its_neighbours_are():
    source = arrays(h__0__proj__weight=(4, 4), h__0__fc__weight=(4, 9), h__0__fc__bias=(9,))
    target = arrays(b__0__out__weight=(4, 4), b__0__fc1__weight=(9, 4), b__0__fc1__bias=(9,))
    result = weightport.draft_table(source, target)
    np.testing.assert_array_equal(applied(result, source)["b.0.out.weight"], source["h.0.proj.weight"].T)
    assert not result.guesses


def test_a_square_matrix_with_nothing_to_go_by_is_a_guess():
    result = weightport.draft_table(arrays(mix__W=(4, 4)), arrays(mixer__weight=(4, 4)))
    assert "transposing" in result.guesses["mixer.weight"]


def test_a_layer_that_reads_a_map_flattened_in_another_order_is_a_guess():
    source = {"conv/kernel": rng.random((3, 3, 2, 5)), "dense/kernel": rng.random((20, 7))}
    result = weightport.draft_table(source, arrays(conv__weight=(5, 2, 3, 3), fc__weight=(7, 20)))
    assert list(result.guesses) == ["fc.weight"]


def test_blocks_counted_from_one_are_not_paired_by_their_equal_names():
    source, target = (
        arrays(**{f"blocks__{n}__fc__weight": (4, 6) for n in ns}) for ns in (range(1, 7), range(6))
    )
    result = weightport.draft_table(source, target)
    assert result.pairs["blocks.1.fc.weight"] == ("blocks.2.fc.weight",)
    assert not result.guesses


def test_a_tied_output_layer_is_filled_from_the_embedding():
    table = rng.random((9, 4), np.float32)
    source = arrays(wte__weight=(9, 4), ln_f__weight=(4,))
    result = weightport.draft_table(
        source, {"embed.weight": table, "lm_head.weight": table, "norm.weight": table[0]}
    )
    assert result.pairs["lm_head.weight"] == result.pairs["embed.weight"] == ("wte.weight",)
    assert not result.findings


def test_what_is_left_on_each_side_is_reported():
    source = arrays(body__weight=(4, 3), extra__weight=(6, 4), fc__weight=(10, 4))
    result = weightport.draft_table(
        source, arrays(body__weight=(4, 3), extra__weight=(6, 4), fc__weight=(2, 4))
    )
    assert (result.unfilled, result.unused) == (("fc.weight",), ("fc.weight",))
    assert [finding.rule for finding in result.findings] == ["unfilled-tensors", "unused-tensors"]


def test_nothing_is_sure_between_different_networks():
    small, large = (
        hollow(torch_shapes(b)) for b in (torchvision.models.resnet18, torchvision.models.resnet50)
    )
    result = weightport.draft_table(small, large)
    assert all(sources == (key,) for key, sources in result.pairs.items() if key not in result.guesses)


def test_layouts_that_differ_in_more_than_names_are_sent_to_convert():
    shapes = listing("detectron2-faster_rcnn_R_50_FPN")
    source = hollow(shapes) | arrays(**{"roi_heads.box_predictor.cls_score.bias": (81,)})
    target = torch_shapes(
        lambda: torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None, num_classes=81)
    )
    found = {finding.rule: finding for finding in weightport.draft_table(source, hollow(target)).findings}
    assert "roi_heads.box_predictor.cls_score.bias" in found["more-than-names"].items
    assert "--to torchvision-pth" in found["more-than-names"].remedy
    assert "stride_in" in found["other-conventions"].message


def test_a_drafted_mapping_reads_a_network_under_other_names(tmp_path):
    theirs = randomised(torchvision.models.resnet18(num_classes=7))
    mine = {}
    for key, values in theirs.state_dict().items():
        name = re.sub(r"layer(\d).(\d)", lambda m: f"group{int(m[1]) - 1}/unit{m[2]}", key)
        name = name.replace("downsample.0", "skip").replace("downsample.1", "skip_bn").replace("running_", "")
        name = name.replace("weight", "kernel" if values.ndim > 1 else "scale").replace(".", "/")
        mine[name] = values.permute(2, 3, 1, 0).numpy() if values.ndim == 4 else values.numpy().T
    np.savez(tmp_path / "mine.npz", **{key: values for key, values in mine.items() if values.ndim})
    table = tmp_path / "mynet.yaml"

    result = weightport.draft_table(
        tmp_path / "mine.npz", torchvision.models.resnet18(num_classes=7), table, as_mapping=True
    )
    back = weightport.convert(tmp_path / "mine.npz", "torchvision-pth", tmp_path / "back.pth", mapping=table)

    assert not result.findings
    torch.testing.assert_close(torch.load(back.outputs[0]), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("layer2.1.conv2", "layer2.1.cnv2", "layer2.1.conv2.weight may be the unread layer2.1.cnv2.weight."),
        (
            "downsample",
            "shortcut",
            "layer2.0.downsample.0.weight may be the unread layer2.0.shortcut.0.weight",
        ),
        (
            "1.1.bn2.running_var",
            "1.1.bn2.variance",
            "running_var may be the unread layer1.1.bn2.variance",
        ),
    ],
)
def test_a_file_that_almost_matches_a_layout_gets_its_keys_paired(old, new, line, tmp_path):
    state = {
        key.replace(old, new): values
        for key, values in hollow(torch_shapes(torchvision.models.resnet18)).items()
    }
    with pytest.raises(weightport.WeightportError) as error:
        weightport.convert(state, "safetensors", tmp_path / "out.safetensors")
    assert line in " ".join(text for f in error.value.findings for text in (*f.evidence, f.remedy))


def test_map_refuses_what_it_cannot_do_and_imports_no_torch(tmp_path):
    np.savez(a := tmp_path / "a.npz", w=np.ones((2, 3)))
    np.savez(b := tmp_path / "b.npz", w=np.ones((5, 5)))
    table = tmp_path / "t.yaml"
    for arguments, words in [
        ((a, b, "-o", table), "has the shape of"),
        ((a, a, "-o", a, "--force"), "is an input"),
        ((a, a, "-o", table, "--as-mapping"), "needs a TARGET"),
        ((a, a, "-o", table, "--network", "ema"), "no network named ema"),
    ]:
        status, report = run_json("map", *arguments)
        assert (status, rules_of(report)) == (2, {"cannot-run"})
        assert words in str(report["findings"])
    assert not table.exists()
    program = "import sys, weightport; weightport.draft_table(*sys.argv[1:]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, a, a], text=True) == "False\n"


_WORDS = (
    "q",
    "k",
    "v",
    "qkv",
    "attn",
    "embed",
    "out",
    "0",
    "1",
    "norm",
    "é",
    "weight",
    "bias",
    "kernel",
    "mean",
)
_KEYS = st.builds(str.join, st.sampled_from("._/"), st.lists(st.sampled_from(_WORDS), min_size=1, max_size=3))
_SHAPES = st.lists(st.sampled_from([0, 1, 2, 2, 2, 6]), max_size=4).map(tuple)
_FILES = st.dictionaries(
    _KEYS, st.tuples(_SHAPES, st.sampled_from(["f4", "f4", "f2", "i8"])), min_size=1, max_size=8
)


@given(_FILES, _FILES, st.data())
def test_any_table_gives_the_targets_shapes_and_accounts_for_every_key(theirs, ours, data):
    ours |= {data.draw(_KEYS): (shape[::-1], dtype) for shape, dtype in theirs.values()}
    source, target = hollow(theirs), hollow(ours)
    try:
        result = weightport.draft_table(source, target)
    except weightport.WeightportError as error:
        assert "has the shape of" in error.message
        return
    made = {key: (values.shape, values.dtype) for key, values in applied(result, source).items()}
    assert made == {key: (v.shape, v.dtype) for key, v in target.items() if key not in result.unfilled}
