"""Programs written against a release keep working, and what was stored with it opens whole.

The records come from each release's own code: see freeze.py. Only the public interface is used here.
"""

import json
import shutil
from functools import cache

import numpy as np
import pytest

from tests.released.comparing import differences
from tests.released.interface import interface
from tests.released.replaying import replay, unpack
from tests.released.resuming import distance, resume
from tests.support.places import DATA

RELEASES = sorted(path.name for path in (DATA / "released").glob("v*"))
# The share of a run's moves that rounding may change. Adam magnifies it where a gradient is nearly 0.
ROUNDING = 0.01
# Release 0.1.0 had Detectron train every detector at this size. See test_training_size.py.
CORRECTED = ("yaml.lines: '  SCALES: [800]' is gone", "yaml.lines: '  MAX_SIZE: 1333' is gone")


@cache
def records(release, group):
    return json.loads((DATA / "released" / release / "records" / f"{group}.json").read_bytes())


def each_case(group):
    cases = [(release, name) for release in RELEASES for name in records(release, group)]
    return pytest.mark.parametrize(("release", "name"), cases)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released").resolve()
    for release in RELEASES:
        unpack(DATA / "released" / release / "stored", folder / release)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def among_stored_files(unpacked, release, monkeypatch):
    monkeypatch.chdir(unpacked / release)


def assert_kept(release, released, now):
    changes = list(differences(released, now, records(release, "interface")["rules"]["names"]))
    changes = [change for change in changes if not change.endswith(CORRECTED)]
    assert not changes, "\n".join([f"{len(changes)} changes since {release}:", *changes[:30]])


def assert_case_kept(release, group, name):
    case = records(release, group)[name]
    assert_kept(release, case["gave"], replay(case["steps"], case["gave"]))


@pytest.mark.parametrize("release", RELEASES)
def test_every_function_argument_command_flag_and_rule_remains(release):
    assert_kept(release, records(release, "interface"), interface())


@each_case("python")
def test_a_function_returns_what_it_did(among_stored_files, release, name):
    assert_case_kept(release, "python", name)


@each_case("commands")
def test_a_command_prints_and_writes_what_it_did(among_stored_files, release, name):
    assert_case_kept(release, "commands", name)


@each_case("canonical")
def test_a_canonical_checkpoint_computes_and_converts_as_it_did(among_stored_files, release, name):
    assert_case_kept(release, "canonical", name)


@each_case("converted")
def test_a_converted_file_opens_with_all_that_its_stamp_says(among_stored_files, release, name):
    assert_case_kept(release, "converted", name)


@each_case("tables")
def test_a_users_table_reads_and_writes_as_it_did(among_stored_files, release, name):
    assert_case_kept(release, "tables", name)


@each_case("datasets")
def test_a_cleaned_dataset_opens_with_every_label(among_stored_files, release, name):
    assert_case_kept(release, "datasets", name)


@each_case("runs")
def test_a_paused_run_ends_where_it_would_have(among_stored_files, release, name):
    record, moves = resume(name)

    with np.load(DATA / "released" / release / "records" / f"moves-{name}.npz") as released:
        assert distance(released, moves) < ROUNDING
    assert_kept(release, records(release, "runs")[name], record)


@each_case("loss-scales")
def test_a_paused_float16_run_keeps_its_loss_scale(among_stored_files, release, name):
    """Its first steps overflowed until the scale was low enough. With a fresh scale, more would."""
    record, _ = resume(name)

    assert_kept(release, records(release, "loss-scales")[name], record)
