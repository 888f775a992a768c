"""A second checkpoint in one file is never left out without a word."""

import numpy as np
import pytest

from tests.containers.test_refusals import SAMPLES
from weightport.containers.reading import read_tensors
from weightport.containers.writing import WRITABLE, write_tensors
from weightport.model.errors import WeightportError
from weightport.model.tensors import Tensor


def _is_noticed(path):
    try:
        file = read_tensors(path)
    except WeightportError:
        return True
    return any("bytes" in name for name in file.passed_over) and any("bytes" in note for note in file.notes)


@pytest.mark.parametrize("container", [*WRITABLE, "npy"])
def test_two_saves_to_one_file_are_noticed(container, tmp_path):
    path = tmp_path / "w.npy"
    if container == "npy":
        np.save(path, np.ones(3))
    else:
        write_tensors(container, path, {"layer/w": Tensor.of(np.ones(3, "f4"), "layer/w")})
    assert not _is_noticed(path)

    path.write_bytes(path.read_bytes() * 2)

    assert _is_noticed(path)


def _readable_alone():
    for path in sorted(SAMPLES.iterdir()):
        try:
            if path.is_file() and not read_tensors(path).parts:
                yield path
        except WeightportError:
            continue


@pytest.mark.parametrize("sample", list(_readable_alone()), ids=lambda path: path.name)
def test_the_libraries_own_files_leave_no_bytes_unread_until_they_are_doubled(sample, tmp_path):
    assert not _is_noticed(sample)

    (tmp_path / sample.name).write_bytes(sample.read_bytes() * 2)

    assert _is_noticed(tmp_path / sample.name)
