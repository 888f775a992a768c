"""The manual's new body and head work everywhere, with no other file changed."""

import os
import re
import shutil
import subprocess
import sys

from tests.support.places import ROOT


def test_the_manuals_body_and_head_are_converted_verified_trained_and_run(tmp_path):
    for name in ("weightport", "detector", "mappings"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    page = (ROOT / "docs" / "adding-families.md").read_text(encoding="utf-8")
    blocks = re.findall(r'```\w+ title="(.*?)"\n(.*?)```', page, re.DOTALL)
    assert sum((ROOT / path).exists() for path, _ in blocks) == 2, "only the two lists are old files"
    for path, text in blocks:
        with (tmp_path / path).open("a", encoding="utf-8") as file:
            file.write(text)

    command = [sys.executable, "-m", "tests.project.with_new_families"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
