"""Each function that takes a checkpoint takes a state dict or a module, and gives what its file would."""

from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

import weightport
from tests.support.runs import write_dataset
from tests.support.trained import trained_arrays


@pytest.fixture
def resnet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torchvision.models.resnet18()
    model.load_state_dict({key: torch.tensor(values) for key, values in trained_arrays().items()})
    return model


def test_a_module_and_its_state_dict_convert_as_their_file_does(resnet):
    torch.save(resnet.state_dict(), "r.pth")
    wrapped = {"epoch": 3, "model": nn.DataParallel(resnet).state_dict()}
    sources = ["r.pth", resnet, wrapped, trained_arrays()]
    paths = [
        weightport.convert(one, "detectron2-pth", f"{n}.pth").outputs[0] for n, one in enumerate(sources)
    ]
    first, *others = (torch.load(path)["model"] for path in paths)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0)
    assert weightport.inspect(resnet).source == "<ResNet>"
    assert weightport.verify("0.pth", against=resnet).ok


def test_finetuning_starts_from_a_module_and_leaves_it_alone(resnet):
    before = {key: value.clone() for key, value in resnet.state_dict().items()}
    data = write_dataset(Path("data"), {"train": 2, "val": 1})
    options = {"steps": 1, "image_size": 64, "task": "box", "rois": 8, "device": "cpu", "verify": False}
    run = weightport.finetune(resnet, data, conventions={"proposals_after_nms": 10}, **options).run
    torch.testing.assert_close(dict(resnet.state_dict()), before, rtol=0, atol=0)
    (run / "state.safetensors").unlink()
    with pytest.raises(weightport.WeightportError, match="began from <ResNet> in memory"):
        weightport.finetune(resume=run)


def test_any_type_and_stride_is_copied_exactly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = torch.randn(3, 4)
    state = {"a": values.bfloat16(), "b": nn.Parameter(values).T, "c": values > 0, "d": torch.tensor(3)}
    (path,) = weightport.convert(state, "safetensors", keep_names=True).outputs
    assert path.name == "state_dict.safetensors"
    torch.testing.assert_close(safetensors.torch.load_file(path), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nn.Linear(2, 2, device="meta"), "meta device"),
        (lambda: nn.LazyLinear(2), "no shape yet"),
        (nn.ReLU, "holds no tensors"),
    ],
)
def test_a_module_without_values_is_refused(make, words):
    with pytest.raises(weightport.WeightportError, match=words):
        weightport.inspect(make())
