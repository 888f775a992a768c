"""The manual's pages, and the commands and programs in them."""

import re
import shlex

from tests.support.places import ROOT

MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def titled_blocks(page):
    """The language, the title and the text of each."""
    return re.findall(r'```(\w+)(?: title="(.*?)")?\n(.*?)```', page.read_text(encoding="utf-8"), re.DOTALL)


def blocks(page, language):
    return [text for own, title, text in titled_blocks(page) if re.fullmatch(language, own) and not title]


def lines_of(text):
    return text.replace("\\\n", " ").splitlines()


def commands_in(text):
    """For each: torchrun's arguments, if that starts it, and weightport's."""
    found = (re.match(r" *(?:torchrun (.*) -m )?weightport (.*)", line) for line in lines_of(text))
    return [((one[1] or "").split(), shlex.split(one[2], comments=True)) for one in found if one]
