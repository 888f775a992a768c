"""verify against one bare pass of torchvision's Faster R-CNN over the same photos, at the same size.

Each measurement is a fresh process, timed without its imports. Memory is the process's peak, on Linux.
Without the third-party photos, generated ones stand in.

python -m benchmarks.verify_speed [ROUNDS]
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.diagnosis import MODELS, PHOTOS
from weightport.diagnosis.generated import generated_image

VERIFY = (
    "from weightport.api.verify import verify",
    "assert verify(weights, calib=folder, images=count, device='cpu').ok",
)
TORCHVISION = (
    "import torch, torchvision, safetensors.torch\nfrom PIL import Image, ImageOps",
    """
model = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None, min_size=224).eval()
model.backbone.body.load_state_dict(safetensors.torch.load_file(weights), strict=False)
with torch.no_grad():
    for path in sorted(Path(folder).iterdir()):
        model([torchvision.transforms.functional.to_tensor(ImageOps.fit(Image.open(path), (224, 224)))])
""",
)
MEASURED = """
import json, sys, time
from pathlib import Path
weights, folder, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
{}
wall, cpu = time.perf_counter(), time.process_time()
{}
peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
print(json.dumps(dict(wall=time.perf_counter() - wall, cpu=time.process_time() - cpu, MiB=peak)))
"""


def photos_in(scratch):
    if PHOTOS.is_dir():
        return sorted(PHOTOS.iterdir())
    print(f"No photos in {PHOTOS}: using generated images.")
    for seed in range(16):
        generated_image(seed).save(scratch / f"{seed}.jpg")
    return sorted(scratch.iterdir())


def measure(job, weights, photos, count):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            Path(folder, f"{number}.jpg").symlink_to(photos[number % len(photos)])
        command = [sys.executable, "-c", MEASURED.format(*job), weights, folder, str(count)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main(rounds, photos):
    weights = hf_hub_download(MODELS["r50"].removeprefix("hf://"), "model.safetensors")
    pairs = [
        (measure(VERIFY, weights, photos, 16), measure(TORCHVISION, weights, photos, 16))
        for _ in range(rounds)
    ]
    for clock in "cpu", "wall":
        ratios = [theirs[clock] / ours[clock] for ours, theirs in pairs]
        times = (statistics.median(pair[side][clock] for pair in pairs) for side in (0, 1))
        print(
            "16 photos, {} time: verify {:.1f} s, torchvision {:.1f} s;".format(clock, *times),
            f"{statistics.median(ratios):.2f}x faster ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )
    few, many = (
        statistics.median(ours["MiB"] for ours, _ in pairs),
        measure(VERIFY, weights, photos, 160)["MiB"],
    )
    print(f"peak memory: {few:.0f} MiB on 16 photos, {many:.0f} MiB on 160 ({many / few:.2f}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 3, photos_in(Path(scratch)))
