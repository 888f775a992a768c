"""Every way in which tools store bands gives the same values."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from weightport import WeightportError
from weightport.images import UnreadableImage, bands_of, probe_image, read_values, scaled, upright_size
from weightport.model.conventions import Conventions
from weightport.pixels import image_findings, read_pixels, with_usual_range

GREY = {"photometric": "minisblack"}


def pages(path, planes, **options):
    with tifffile.TiffWriter(path) as file:
        for plane in planes:
            file.write(plane, **options)


def with_overview(path, values):
    with tifffile.TiffWriter(path) as file:
        options = {"planarconfig": "contig", "metadata": None, **GREY}
        file.write(values, tile=(16, 16), **options)
        file.write(values[::2, ::2], subfiletype=1, **options)
        file.write(np.ones(values.shape[:2], bool), subfiletype=4, photometric="mask", metadata=None)


WRITERS = {
    "interleaved": lambda path, v: tifffile.imwrite(path, v, planarconfig="contig", **GREY),
    "planar": lambda path, v: tifffile.imwrite(path, v.transpose(2, 0, 1), planarconfig="separate", **GREY),
    "lzw": lambda path, v: tifffile.imwrite(
        path, v, planarconfig="contig", compression="lzw", predictor=True, **GREY
    ),
    "big-endian BigTIFF": lambda path, v: tifffile.imwrite(
        path, v, byteorder=">", bigtiff=True, planarconfig="contig", **GREY
    ),
    "RGB with extras": lambda path, v: tifffile.imwrite(
        path, v, photometric="rgb", planarconfig="contig", extrasamples=[0, 0]
    ),
    "no axes, bands last": lambda path, v: tifffile.imwrite(path, v),
    "no axes, bands first": lambda path, v: tifffile.imwrite(path, v.transpose(2, 0, 1)),
    "OME": lambda path, v: tifffile.imwrite(path, v.transpose(2, 0, 1), ome=True, metadata={"axes": "CYX"}),
    "ImageJ": lambda path, v: tifffile.imwrite(path, v.transpose(2, 0, 1), imagej=True),
    "plain pages": lambda path, v: pages(path, v.transpose(2, 0, 1), metadata=None),
    "appended pages": lambda path, v: pages(path, v.transpose(2, 0, 1)),
    "with an overview and a mask": with_overview,
}


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("writer", WRITERS)
def test_five_bands_are_read_however_they_are_stored(tmp_path, rng, writer, dtype):
    values, path = rng.integers(0, 250, (20, 36, 5)).astype(dtype), tmp_path / "a.tif"
    WRITERS[writer](path, values)
    np.testing.assert_array_equal(read_values(path)[0], values, strict=True)
    assert upright_size(path) == probe_image(path).upright_size == (36, 20)
    assert (bands_of(path).count, bands_of(path).alpha) == (5, "")


@pytest.mark.parametrize("bands", [3, 4])
def test_sixteen_bit_colour_keeps_its_low_bits(tmp_path, rng, bands):
    values = rng.integers(0, 4096, (9, 12, bands)).astype(np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb")
    for name in ("a.png", "a.tif"):
        np.testing.assert_array_equal(read_values(tmp_path / name)[0], values)
        assert probe_image(tmp_path / name).bands.extent[:2] == (values.min(), values.max())


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_pillow_turns_a_photo(tmp_path, rng, orientation):
    values = rng.integers(0, 250, (6, 9)).astype(np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", values.astype(np.uint16), extratags=[(274, "H", 1, orientation)])
    photo = Image.fromarray(values)
    photo.getexif()[274] = orientation
    expected = ImageOps.exif_transpose(photo)
    np.testing.assert_array_equal(read_values(tmp_path / "a.tif")[0][..., 0], expected)
    assert upright_size(tmp_path / "a.tif") == expected.size


@pytest.mark.parametrize(("gap", "tags"), [(np.nan, []), (-3.4e38, []), (-9999, [(42113, "s", 0, "-9999")])])
def test_gaps_are_black_and_stay_out_of_the_range(tmp_path, gap, tags):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[gap, 0.2, 1]], np.float32), extratags=tags)
    assert bands_of(tmp_path / "a.tif").extent[:2] == pytest.approx((0.2, 1))
    assert read_pixels(tmp_path / "a.tif", Conventions())[0, :, 0] == pytest.approx([0, 51, 255])


@given(st.data())
def test_a_damaged_tiff_is_refused_by_name_or_read(tmp_path, data):
    path = tmp_path / "a.tif"
    WRITERS[data.draw(st.sampled_from(list(WRITERS)))](path, np.arange(720, dtype="u2").reshape(12, 12, 5))
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, 250))] = data.draw(st.integers(0, 255))
    path.write_bytes(content[: data.draw(st.sampled_from([None, 9, 100, 600]))])
    try:
        assert probe_image(path).upright_size == read_values(path)[0].shape[1::-1]
    except UnreadableImage as error:
        assert str(path) in error.message


@pytest.mark.parametrize("writer", ["interleaved", "planar", "lzw", "plain pages", "OME", "ImageJ"])
def test_a_tiff_that_is_cut_short_is_not_read_with_fewer_bands(tmp_path, rng, writer):
    WRITERS[writer](path := tmp_path / "a.tif", rng.integers(0, 999, (40, 40, 5)).astype(np.uint16))
    path.write_bytes(path.read_bytes()[:10_000])
    with pytest.raises(UnreadableImage, match="is damaged"):
        probe_image(path)


@given(st.integers(-5000, 5000), st.integers(1, 60000), st.integers(-32768, 32767))
def test_scaling_is_linear_and_clipped(black, width, value):
    pixel = scaled(np.array([value], np.int16), (black, black + width))[0]
    assert pixel == pytest.approx(min(max((value - black) * 255 / width, 0), 255), abs=1e-3)


@pytest.mark.parametrize(
    ("mode", "bands", "fits"),
    [
        ("L", 1, True),
        ("L", 3, True),
        ("L", 4, False),
        ("RGB", 1, False),
        ("RGB", 4, False),
        ("RGBA", 4, True),
        ("LA", 2, True),
    ],
)
def test_bands_are_neither_lost_nor_invented(tmp_path, mode, bands, fits):
    Image.new("RGB", (4, 4), "teal").convert(mode).save(path := tmp_path / "a.png")
    conventions = Conventions().for_bands(bands)
    if fits:
        assert read_pixels(path, conventions).shape == (4, 4, bands)
    else:
        with pytest.raises(WeightportError, match=f"a.png has {len(mode)} band.*take {bands}"):
            read_pixels(path, conventions)


def test_grey_that_was_saved_as_colour_suits_one_band(tmp_path):
    Image.new("RGB", (8, 8), (77, 77, 77)).save(tmp_path / "a.jpg")
    assert read_pixels(tmp_path / "a.jpg", Conventions().for_bands(1)).tolist() == [[[77]] * 8] * 8


def test_an_opaque_alpha_band_raises_no_alarm(tmp_path):
    Image.new("RGBA", (4, 4), "teal").save(tmp_path / "a.png")
    assert image_findings({"a.png": bands_of(tmp_path / "a.png")}, Conventions()) == []


def test_a_mean_in_stored_units_is_subtracted_from_the_stored_values(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[1500, 3000]], np.uint16))
    for white in (255, 10000):
        given = Conventions(range=white, mean=(1000,), std=(500,))
        used = with_usual_range(given, [bands_of(tmp_path / "a.tif")])
        seen = (read_pixels(tmp_path / "a.tif", used) - used.input.pixel_mean) / used.input.pixel_std
        assert seen.ravel() == pytest.approx([1, 4], rel=1e-4)
