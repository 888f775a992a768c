"""The installed package works outside the checkout and adds one top-level name."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

from tests.support.places import RESNET18, ROOT


def test_the_package_list_names_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (
        folder
        for folder, _, files in os.walk(ROOT / "weightport", followlinks=True)
        if "__init__.py" in files
    )
    assert sorted(listed) == sorted(os.path.relpath(folder, ROOT).replace(os.sep, ".") for folder in folders)


def test_a_wheel_built_from_the_sdist_converts_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for name in ("weightport", "detector", "mappings"):
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}

    files = (
        os.path.join(folder, name)
        for folder, _, names in os.walk(source / "weightport", followlinks=True)
        for name in names
    )
    assert packed == {os.path.relpath(path, source) for path in files}
    program = (
        f"import weightport; weightport.convert({RESNET18!r}, 'torchvision-pth');"
        "import weightport.mappings as m; print(m.__file__)"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
