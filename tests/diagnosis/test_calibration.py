import shutil

import numpy as np
import pytest
from PIL import Image

import weightport
from tests.support.trained import trained_arrays
from weightport.diagnosis.calibration import choose_calibration
from weightport.images import find_images


def test_a_folder_as_it_comes_gives_the_same_picture_from_every_file(tmp_path, photos):
    picture = Image.open(photos / "0.jpg").convert("L")
    deep = tmp_path / "a" / "b c"
    deep.mkdir(parents=True)
    turn = Image.Exif()
    turn[0x0112] = 6
    picture.save(tmp_path / "grey.png")
    picture.convert("RGBA").save(deep / "alpha.PNG")
    picture.convert("CMYK").save(deep / "print.jpg", quality=98)
    picture.save(deep / "web.webp", lossless=True)
    picture.rotate(90).save(tmp_path / "phone.jpg", exif=turn, quality=98)
    Image.fromarray(np.asarray(picture).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    (tmp_path / "notes.txt").write_text("not an image")
    (deep / "cut.jpg").write_bytes((photos / "0.jpg").read_bytes()[:900])

    calibration = choose_calibration(find_images([tmp_path]), 16)

    expected = np.asarray(picture.resize((224, 224), Image.Resampling.BILINEAR), float)[..., None]
    assert len(calibration.squares) == 6
    assert all(np.abs(square - expected).mean() < 2 for square in calibration.squares)
    assert ["cut.jpg" in line for line in calibration.unreadable] == [True]


def test_a_huge_folder_is_sampled_the_same_way_every_time(photos):
    paths = sorted(photos.iterdir()) * 25_000
    first, second = (choose_calibration(paths, 3) for _ in range(2))
    assert first.paths == second.paths
    assert str(first) == "3 of 100,000 images"


def test_a_folder_of_nothing_readable_is_refused_by_name(tmp_path):
    (tmp_path / "x.jpg").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(weightport.WeightportError, match=r"x\.jpg is a Git LFS pointer"):
        choose_calibration(find_images([tmp_path]), 16)


@pytest.mark.parametrize("copies", [1, 2])
def test_one_picture_alone_or_repeated_is_not_taken_for_a_collapse(verify, tmp_path, photos, copies):
    folder = tmp_path / "frames"
    folder.mkdir()
    for number in range(copies):
        shutil.copy(photos / "0.jpg", folder / f"{number}.jpg")
    assert all(found.severity == "note" for found in verify(trained_arrays(), calib=folder).findings)
