"""Every command and program in the manual runs, in the order of its page.

A command that ends in `# fails` must exit with 1. A block whose title is a file's name is saved under it.
One titled "in Detectron2" or "in MMDetection" runs there, in `make test-peers`.
"""

import shlex
from pathlib import Path

import pytest
import torch
import torchvision

from tests.project.manual import MANUAL, blocks, commands_in, lines_of, titled_blocks
from tests.support.bands import last_band_only
from tests.support.cli import run
from tests.support.peers import run_in
from tests.support.places import RESNET18, ROOT
from tests.support.runs import torchrun, write_dataset, write_detector
from tests.support.solids import write_solids
from tests.support.trained import saved, trained_arrays, without_statistics, write_photos
from weightport.training import estimate

# Added to the manual's training commands, which would otherwise take an hour.
BRIEFLY = shlex.split(
    "--steps 2 --rois 8 --task box --device cpu --set max_detections=2 --set proposals_after_nms=20"
)
PEERS = {"in Detectron2": "detectron2", "in MMDetection": "mmdet"}


def briefly(arguments):
    """Of an option that is given twice, the last counts."""
    if "--resume" in arguments:
        return arguments
    return [*BRIEFLY, *([] if "--tile" in arguments else ["--image-size", "64"]), *arguments]


def write_inputs(page, folder):
    """The files that the page's commands take for granted."""
    text = "".join(blocks(page, "sh"))
    write_dataset(folder / "my-dataset", {"train": 5, "val": 2, "test": 2})
    (folder / "photo.jpg").write_bytes(min(write_photos(folder / "photos", 4).iterdir()).read_bytes())
    write_detector(folder / "model.safetensors")
    if "my-shapes" in text:
        for seed, split in enumerate(("train", "val")):
            write_solids(folder / "my-shapes", split, 2, seed=seed, classes=("block", "cone"))
    if "my-bands" in text:
        last_band_only(folder / "my-bands", 13)
    if "broken.pkl" in text:
        lost = saved(without_statistics(trained_arrays()), folder / "lost.pth")
        run("convert", lost, "--keep-names", "--to", "pkl", "-o", "broken.pkl")
    if "untrained.pth" in text:
        torch.save(torchvision.models.resnet50().state_dict(), folder / "untrained.pth")
    if "mine.npz --mapping" in text:
        (folder / "mynet.yaml").write_text(titled_blocks(page)[0][2])
        saved(trained_arrays(), folder / "r18.pth")
        run("convert", "r18.pth", "--mapping", "mynet.yaml", "--to", "mynet", "-o", "mine.npz")
    if "model_final.pth" in text:
        run("finetune", *briefly([RESNET18, "--data", "my-dataset", "--no-verify", "-o", "trained"]))
        run("convert", "trained", "--to", "detectron2-pth", "-o", "model_final.pth")
        (folder / "model_final.yaml").rename("config.yaml")


def run_commands(text):
    for line in lines_of(text):
        for launcher, (name, *arguments) in commands_in(line):
            command = [name, *(briefly(arguments) if name == "finetune" else arguments)]
            if launcher:
                torchrun(*launcher, "-m", "weightport", *command)
            else:
                result = run(*command)
                assert result.exit_code == line.endswith("# fails"), (command, result.output)


def cases():
    for page in MANUAL:
        name = page.relative_to(ROOT).as_posix().removeprefix("docs/")
        if blocks(page, "sh|python"):
            yield pytest.param(page, False, id=name)
        if any(title in PEERS for _, title, _ in titled_blocks(page)):
            yield pytest.param(page, True, id=f"{name}-in-frameworks", marks=pytest.mark.peers)


@pytest.mark.parametrize(("page", "with_peers"), list(cases()))
def test_the_commands_and_programs_of_a_page_run_in_order(page, with_peers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(estimate, "_LEAST_SECONDS", 0)
    write_inputs(page, tmp_path)
    for language, title, text in titled_blocks(page):
        if language == "sh":
            run_commands(text)
        elif language == "yaml" and title and "/" not in title:
            Path(title).write_text(text)
        elif language == "python" and not title:
            exec(text.replace("steps=300, image_size=240", "steps=2, image_size=64, task='box'"), {})
        elif title in PEERS and with_peers:
            Path("program.py").write_text(text)
            run_in(PEERS[title], "program.py")
