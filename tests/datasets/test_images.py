import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from weightport import WeightportError
from weightport.datasets.masks import Patch
from weightport.images import UnreadableImage, find_images, open_image, probe_image, upright_size
from weightport.report.drawing import draw_objects


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.png"),
        ("LA", "a.png"),
        ("RGBA", "a.png"),
        ("P", "a.gif"),
        ("CMYK", "a.jpg"),
        ("RGB", "a.webp"),
    ],
)
def test_every_mode_opens_as_rgb(tmp_path, mode, name):
    colour = (100, 100, 100) if "L" in mode else (204, 51, 0)
    Image.new("RGB", (16, 8), colour).convert(mode).save(tmp_path / name)
    image = open_image(tmp_path / name)
    assert (image.mode, image.size) == ("RGB", (16, 8))
    np.testing.assert_allclose(image.getpixel((3, 3)), colour, atol=3)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (np.array([[0, 13107, 65535]], np.uint16), "a.png"),
        (np.array([[0, 819, 4095]], np.uint16), "a.tif"),
        (np.array([[0, 0.2, 1]], np.float32), "a.tif"),
    ],
)
def test_deep_images_are_scaled_and_not_clipped(tmp_path, values, name):
    Image.fromarray(values).save(tmp_path / name)
    assert np.asarray(open_image(tmp_path / name))[0, :, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_turns_agree_with_pillows(tmp_path, rng, orientation, name):
    exif, path = Image.Exif(), tmp_path / name
    exif[274] = orientation
    Image.fromarray(rng.integers(0, 256, (16, 24, 3), np.uint8)).save(path, exif=exif)
    with Image.open(path) as stored:
        expected = ImageOps.exif_transpose(stored)
    np.testing.assert_array_equal(open_image(path), expected)
    assert upright_size(path) == probe_image(path).upright_size == expected.size


def png_claiming(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
        + chunk(b"IDAT", b"")
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (png_claiming(100), "is damaged"),
        (png_claiming(13_000), "150 megapixels"),
        (png_claiming(100_000), "150 megapixels"),
    ],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "a.jpg").write_bytes(content)
    for read in (open_image, probe_image):
        with pytest.raises(UnreadableImage, match=f"a.jpg .*{cause}") as caught:
            read(tmp_path / "a.jpg")
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_images_are_found_once_each_without_clutter(tmp_path):
    for name in ("b.JPG", "a/c.png", "a/._c.png", ".cache/d.jpg", "__MACOSX/e.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    os.symlink(tmp_path, tmp_path / "a" / "loop")
    assert find_images([tmp_path, tmp_path / "b.JPG"]) == [tmp_path / "b.JPG", tmp_path / "a" / "c.png"]
    (tmp_path / "none").mkdir()
    with pytest.raises(WeightportError, match="holds no images"):
        find_images([tmp_path / "none"])


def test_drawing_marks_the_objects_and_survives_bad_ones():
    image, red = Image.new("RGB", (100, 80)), (255, 0, 0)
    masks = np.zeros((3, 80, 100), bool)
    masks[0, 40:50, 30:40] = True
    boxes = [[20, 30, 60, 70], [1e30, 5, 95, 2], [np.nan] * 4]
    picture = draw_objects(
        image, boxes, masks=[Patch(0, 0, mask) for mask in masks], texts=["猫\n", "", "x"], colours=[red] * 3
    )
    assert [picture.getpixel(at) for at in ((20, 50), (35, 45), (50, 60))] == [red, (102, 0, 0), (0, 0, 0)]
    assert image.getbbox() is None
