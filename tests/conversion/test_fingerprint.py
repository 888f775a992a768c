import hashlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.places import RESNET18
from weightport import convert
from weightport.writing.saving import _fingerprint_of


@pytest.mark.parametrize("ending", ["safetensors", "pth", "pth-legacy", "pkl", "npz", "params"])
def test_a_configs_stamp_has_the_hash_of_the_finished_weights(tmp_path, ending):
    path = tmp_path / f"weights.{ending.removesuffix('-legacy')}"
    weights, config = convert(RESNET18, f"torchvision-{ending}", path).outputs
    assert f'"sha256": "{hashlib.sha256(weights.read_bytes()).hexdigest()}"' in config.read_text()


def test_a_writer_that_pauses_is_followed_to_its_end(tmp_path):
    def write():
        with path.open("wb", buffering=0) as file:
            for piece in (b"one", b"two", b"three"):
                time.sleep(0.02)
                file.write(piece)

    (path := tmp_path / "growing").touch()
    with ThreadPoolExecutor(1) as pool:
        found = _fingerprint_of(path, pool.submit(write), appends=True)

    assert found == hashlib.sha256(b"onetwothree").hexdigest()
