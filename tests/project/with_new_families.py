"""Run by test_adding_families, in a copy of the package that has the manual's PlainNet and CellHead."""

from pathlib import Path

import pytest
import torch
from torch import nn

import weightport
from tests.support.recordings import probe, relative_error
from tests.support.resnets import IMAGENET
from tests.support.runs import write_dataset
from weightport.detector.backbone import Backbone
from weightport.reading.opening import open_checkpoint


class Theirs(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv2d(fed, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU())
            for fed in (3, 16, 16, 16, 16)
        )
        self.gamma = nn.Parameter(torch.rand(16) + 0.5)
        self.lateral, self.smooth = (nn.ModuleList(nn.Conv2d(16, 16, k) for _ in range(4)) for k in (1, 3))
        self.predictor = nn.Conv2d(16, 5, 3)

    def forward(self, x):
        return nn.Sequential(*self.stages)(x) * self.gamma[:, None, None]


torch.manual_seed(0)
theirs = Theirs().eval()
state = theirs.state_dict()
torch.save(state, "theirs.pth")

converted = weightport.convert("theirs.pth", "safetensors", "ours.safetensors")
assert converted.architecture == "CellHead, PlainNet FPN, 3 classes"
assert converted.components == {"backbone": (26, 26), "fpn": (16, 16), "cell": (4, 4)}
weightport.convert("ours.safetensors", "plainnet-pth", "back.pth")
back = torch.load("back.pth")
assert back.keys() == state.keys() and all(torch.equal(back[key], state[key]) for key in state)

checkpoint = open_checkpoint("ours.safetensors").checkpoint
assert (checkpoint.modules["cell.sides"].bias.load() == state["predictor.bias"][3:].numpy()).all()
with torch.no_grad():
    backbone, (mean, std) = Backbone(checkpoint), torch.tensor(IMAGENET)[:, :, None, None]
    features = backbone.stages(backbone.prepare([probe()], "native").pixels)["plain5"]
    assert relative_error(features, theirs(((probe() / 255 - mean) / std)[None])) < 1e-5

torch.save({key: value for key, value in state.items() if key != "gamma"}, "hole.pth")
with pytest.raises(weightport.ChecksFailed, match="not a complete PlainNet detector: gamma is missing"):
    weightport.convert("hole.pth", "safetensors")
with pytest.raises(weightport.WeightportError, match="CellHead cannot be written as ONNX"):
    weightport.convert("theirs.pth", "onnx")
exported = weightport.convert("theirs.pth", "onnx", only="backbone")
assert [f.severity for f in exported.findings if f.rule == "onnx-self-check"] == ["note"]

data = write_dataset(Path("data"))
torch.save(state | {"stages.2.0.weight": state["stages.2.0.weight"].mT.contiguous()}, "wrong.pth")
verified = weightport.verify("wrong.pth", against="theirs.pth", data=data, images=2, image_size=64)
assert [stage.name for stage in verified.stages][-3:] == ["plain5", "fpn", "cell"]
assert "stages.2.0.weight" in {f.where for f in verified.findings if f.rule == "differs-from-source"}
assert set(verified.first_step.losses) == {"class", "box"}

briefly = {"steps": 2, "image_size": 64, "task": "box", "verify": False}
run = weightport.finetune("theirs.pth", data, **briefly)
predicted = weightport.predict(run.last, data, min_score=0)
assert predicted.predictions[0].detections and "CellHead" in str(predicted.checkpoint.architecture)

weightport.convert("theirs.pth", "safetensors", "body.safetensors", only="backbone")
run = weightport.finetune("body.safetensors", data, rois=8, **briefly)
assert weightport.inspect(run.last).architecture.startswith("Faster R-CNN, PlainNet FPN")
