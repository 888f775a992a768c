import pytest

import weightport
from tests.support.trained import saved, write_photos


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 4)


@pytest.fixture
def verify(tmp_path, photos):
    """Verifies arrays under torchvision's names, quickly."""

    def verified(arrays, **options):
        options = {"calib": photos, "images": 2, "device": "cpu"} | options
        return weightport.verify(saved(arrays, tmp_path / "net.pth"), **options)

    return verified
