import os
import threading

import pytest

from weightport.files import flushing, replacing
from weightport.model.errors import WeightportError


def test_a_write_error_that_only_an_early_flush_sees_still_fails_the_file(tmp_path, monkeypatch):
    reported = threading.Event()

    def failing_once(descriptor):
        if not reported.is_set():
            reported.set()
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(os, "fsync", failing_once)
    with (
        pytest.raises(WeightportError, match="Input/output error"),
        replacing(tmp_path / "out") as temporary,
        flushing(temporary),
    ):
        temporary.write_bytes(b"weights")
        reported.wait(60)
    assert list(tmp_path.iterdir()) == []
