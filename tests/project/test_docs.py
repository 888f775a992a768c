"""The manual is true: its commands run, its links lead somewhere, and its generated pages are current."""

import re
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click
import pytest
import torch
import torchvision

from tests.project.generated_pages import PAGES, current_text
from tests.support.bands import last_band_only
from tests.support.cli import run
from tests.support.places import ROOT
from tests.support.runs import torchrun, write_dataset, write_detector
from tests.support.solids import write_solids
from tests.support.trained import saved, trained_arrays, without_statistics, write_photos
from weightport.api.explain import documented_rules
from weightport.cli.main import COMMANDS, cli

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Added to the manual's training commands, which would otherwise take an hour.
BRIEFLY = shlex.split(
    "--steps 2 --image-size 64 --rois 8 --task box --device cpu"
    " --set max_detections=2 --set proposals_after_nms=20"
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands_in(text):
    """For each: torchrun's arguments, if that starts it, and weightport's."""
    pattern = r"^ *(?:torchrun (.*) -m )?weightport (.*)"
    found = re.findall(pattern, text.replace("\\\n", " "), re.MULTILINE)
    return [(launcher.split(), shlex.split(arguments, comments=True)) for launcher, arguments in found]


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == current_text(name), "run `make docs`"


def test_every_rule_that_can_fire_is_documented_once():
    documented = Counter(name for name, text, _ in documented_rules() if text)
    paths = (path for entry in (ROOT / "weightport").iterdir() for path in (entry, *entry.rglob("*.py")))
    paths = (path for path in paths if path.suffix == ".py")
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    fired = set(re.findall(r'(?:Finding(?:\.\w+)?\(|Fault[(,]|\.finding\()\s*"([a-z0-9-]+)"', source))
    assert len(fired) > 40
    assert fired <= set(documented)
    assert set(documented.values()) == {1}


def test_every_link_leads_to_a_file():
    for page in MANUAL:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_command_shown_has_only_options_that_exist():
    helps = {name: run(name, "--help").stdout for name in COMMANDS}
    assert all(commands_in(text) for text in helps.values()), "each command's --help has an example"
    shown = [*helps.values(), *(block for page in MANUAL for block in blocks(page, "sh"))]
    for _, (name, *arguments) in (command for text in shown for command in commands_in(text)):
        parameters = cli.get_command(click.Context(cli), name).params
        known = {
            option for parameter in parameters for option in (*parameter.opts, *parameter.secondary_opts)
        }
        assert {word.strip("[]") for word in arguments if re.match(r"\[?--?[a-z]", word)} <= known, arguments


def test_every_command_shown_is_in_a_block_that_is_run():
    for page in MANUAL:
        everywhere = commands_in("".join(blocks(page, r"\w+")))
        assert everywhere == commands_in("".join(blocks(page, "sh"))), page.name


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_the_completion_scripts_that_the_manual_names_are_printed(shell):
    program, asking = Path(sys.executable).with_name("weightport"), f"_WEIGHTPORT_COMPLETE={shell}_source"
    assert f"_WEIGHTPORT_COMPLETE={shell}_complete" in subprocess.check_output(
        ["env", asking, program], text=True
    )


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
    if "mynet.yaml" in text:
        (folder / "mynet.yaml").write_text(blocks(page, "yaml")[0])
        saved(trained_arrays(), folder / "r18.pth")
        run("convert", "r18.pth", "--mapping", "mynet.yaml", "--to", "mynet", "-o", "mine.npz")


@pytest.mark.parametrize(
    "page", [page for page in MANUAL if blocks(page, "(?:sh|python)")], ids=lambda page: page.name
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs(page, tmp_path)
    for launcher, (name, *arguments) in commands_in("".join(blocks(page, "sh"))):
        # Of an option that is given twice, the page's own value comes last and counts.
        command = [name, *(BRIEFLY if name == "finetune" and "--resume" not in arguments else []), *arguments]
        if launcher:
            torchrun(*launcher, "-m", "weightport", *command)
        else:
            result = run(*command)
            assert result.exit_code == 0, (command, result.output)
    for program in blocks(page, "python"):
        exec(program.replace("steps=300, image_size=240", "steps=2, image_size=64, task='box'"), {})
