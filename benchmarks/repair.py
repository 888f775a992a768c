"""How close a repaired network comes to the healthy one, both run by torchvision on other photos.

python -m benchmarks.repair [r18] [r50]
"""

import sys
import tempfile
from pathlib import Path

import safetensors.torch
import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image

import weightport
from benchmarks.diagnosis import DATA, MODELS, PHOTOS

BUILDERS = {"r18": torchvision.models.resnet18, "r50": torchvision.models.resnet50}
SURE = 0.5  # the healthy network's probability for its first choice


def other_photos():
    used = {path.name for path in PHOTOS.iterdir()}
    paths = sorted(path for path in (DATA / "coco_person").rglob("*.jpg") if path.name not in used)
    prepare = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms()
    return torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])


@torch.no_grad()
def logits(model, state, pixels):
    network = BUILDERS[model]().eval()
    network.load_state_dict(state)
    return torch.cat([network(batch) for batch in pixels.split(8)])


def main(models):
    pixels = other_photos()
    for model in models:
        healthy = safetensors.torch.load_file(
            hf_hub_download(MODELS[model].removeprefix("hf://"), "model.safetensors")
        )
        with tempfile.TemporaryDirectory() as folder:
            broken, mended = Path(folder) / "broken.pth", Path(folder) / "repaired.pth"
            torch.save({k: v for k, v in healthy.items() if k.endswith(("weight", "bias"))}, broken)
            weightport.repair(broken, calib=PHOTOS, output=mended)
            ours, theirs = (logits(model, state, pixels) for state in (torch.load(mended), healthy))
        same = ours.argmax(1) == theirs.argmax(1)
        among_five = (ours.topk(5).indices == theirs.argmax(1, keepdim=True)).any(1)
        sure = theirs.softmax(1).amax(1) > SURE
        print(
            f"{model}: top-1 agrees on {same.sum()} of {len(same)} photos, and on {same[sure].sum()} of the "
            f"{sure.sum()} where the healthy network is sure; in the top 5 on {among_five.sum()}",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or BUILDERS)
