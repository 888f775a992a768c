"""The manual is true: its commands run, its links lead somewhere, and its generated pages are current."""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click
import pytest

import weightport
from tests.project.generated_pages import PAGES, current_text
from tests.project.manual import MANUAL, blocks, commands_in
from tests.project.support_table import readme_text
from tests.support.cli import run
from tests.support.places import ROOT
from weightport.api.explain import documented_rules
from weightport.cli.main import COMMANDS, cli


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == current_text(name), "run `make docs`"


def test_the_readmes_table_of_networks_is_current():
    assert (ROOT / "README.md").read_text(encoding="utf-8") == readme_text(), "run `make docs`"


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


def test_the_site_builds_strictly_with_a_reference_to_all_that_is_public(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "-d", tmp_path], cwd=ROOT, check=True)
    index = json.loads((tmp_path / "search" / "search_index.json").read_text())["docs"]
    described = {
        entry["location"].rpartition(".")[2] for entry in index if "python-reference" in entry["location"]
    }
    assert described >= set(weightport.__all__)
    # A docstring's "a, b: text" is shown as an attribute "a," of the type b.
    assert not re.findall(r'title="[\w.]+,"', (tmp_path / "python-reference" / "index.html").read_text())


def test_every_help_fits_80_columns():
    for arguments in ([], *([name] for name in COMMANDS)):
        lines = run(*arguments, "--help").stdout.splitlines()
        assert [line for line in lines if len(line) > 80] == []
