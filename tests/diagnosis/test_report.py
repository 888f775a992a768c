import re
import shutil
import subprocess

import pytest

import weightport
from tests.support.cli import run
from tests.support.places import RESNET18
from tests.support.runs import write_dataset
from tests.support.trained import saved, trained_arrays, without_statistics

MARKUP = "<img src=x onerror=alert(1)>"
# Runs in a page beside the report, whose own policy forbids scripts.
INSPECTOR = """<iframe src="report.html" width="{width}" height="800" onload="
  const page = this.contentDocument, pictures = [...page.images],
    [errors, chart] = page.querySelectorAll('svg');
  document.body.textContent = 'seen ' + JSON.stringify([
    pictures.length, pictures.every(picture => picture.naturalWidth > 0),
    page.documentElement.scrollWidth <= page.documentElement.clientWidth,
    chart.querySelector('polyline').getBBox().height > 100, chart.querySelector('.bad text').textContent,
    errors.querySelector('.bad text').textContent,
  ]);"></iframe>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("report")
    (folder / "images").mkdir()
    shutil.copy(photos / "0.jpg", folder / "images" / f"{MARKUP}.jpg")
    shutil.copy(photos / "1.jpg", folder / "images")
    broken = saved(without_statistics(trained_arrays()), folder / f"{MARKUP}.pth")
    return weightport.verify(
        broken, calib=folder / "images", against=RESNET18, report=folder / "report.html"
    ).report


def test_the_page_is_self_contained_and_keeps_names_as_text(report):
    page = report.read_text()
    assert MARKUP not in page
    assert "&lt;img src=x" in page
    assert all(address.startswith("data:") for address in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert all(text in page for text in ("lost-norm-statistics", "layer4.1.conv2.weight", "p99", "Candidate"))


@pytest.mark.parametrize("width", [1200, 400])
def test_chromium_shows_the_pictures_and_marks_the_first_bad_layer(report, tmp_path, width):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium")
    inspector = report.with_name("inspector.html")
    inspector.write_text(INSPECTOR.format(width=width))
    flags = "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"
    command = [browser, *flags, "--allow-file-access-from-files", f"--user-data-dir={tmp_path}", "--dump-dom"]
    shown = subprocess.run([*command, inspector.as_uri()], capture_output=True, text=True, timeout=300).stdout
    assert 'seen [2,true,true,true,"first bad layer: conv1.weight","first bad layer: conv1.weight"]' in shown


def test_an_existing_page_is_kept_unless_forced(report):
    before = report.read_bytes()
    result = run("verify", RESNET18, "--report", report)
    assert (result.exit_code, report.read_bytes()) == (2, before)
    assert "--force" in result.output


def test_the_page_never_replaces_a_file_of_the_dataset(tmp_path):
    labels = write_dataset(tmp_path / "data") / "train.json"
    with pytest.raises(weightport.WeightportError, match="inputs are never changed"):
        weightport.verify(RESNET18, data=labels.parent, report=labels, force=True, images=1, image_size=32)
