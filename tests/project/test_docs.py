"""The manual is true: its commands run, its links lead somewhere, and its generated pages are current."""

import re
import shlex
from collections import Counter

import click
import pytest

from tests.project.generated_pages import PAGES, current_text
from tests.support.cli import run
from tests.support.places import ROOT
from tests.support.runs import write_dataset
from weightport.api.explain import documented_rules
from weightport.cli.main import COMMANDS, cli

MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# Added to the manual's training commands, which would otherwise take an hour.
BRIEFLY = ["--steps", "2", "--image-size", "64", "--rois", "8", "--task", "box"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands_in(text):
    lines = (line.strip() for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("weightport ")]


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == current_text(name), "run `make docs`"


def test_every_rule_that_can_fire_is_documented_once():
    documented = Counter(name for name, text, _ in documented_rules() if text)
    paths = (path for package in (ROOT / "weightport").iterdir() for path in package.rglob("*.py"))
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    fired = set(re.findall(r'Finding(?:\.\w+)?\(\s*"([a-z0-9-]+)"', source))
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
    shown = [*helps.values(), *(block for page in MANUAL for block in blocks(page, "(?:sh|text|console)"))]
    for name, *arguments in (command for text in shown for command in commands_in(text)):
        parameters = cli.get_command(click.Context(cli), name).params
        known = {
            option for parameter in parameters for option in (*parameter.opts, *parameter.secondary_opts)
        }
        assert {word.strip("[]") for word in arguments if re.match(r"\[?--?[a-z]", word)} <= known, arguments


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if blocks(page, "(?:sh|python)")], ids=lambda page: page.name
)
def test_the_commands_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "my-dataset", {"train": 5, "val": 2, "test": 2})
    (tmp_path / "photos").symlink_to("my-dataset")
    for command in (command for block in blocks(page, "sh") for command in commands_in(block)):
        trains = command[0] == "finetune" and "--resume" not in command
        result = run(*command, *(BRIEFLY if trains else []))
        assert result.exit_code == 0, (command, result.output)
    for program in blocks(page, "python"):
        exec(program.replace("steps=300, image_size=240", "steps=2, image_size=64, task='box'"), {})
