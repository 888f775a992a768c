"""Find image files, and open any of them: with all its values, or as 8-bit RGB to look at."""

import base64
import hashlib
import io
import json
import os
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, cast

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from weightport.model.conventions import MOST_BANDS, UNSTATED_RANGE
from weightport.model.errors import WeightportError
from weightport.tiffs import Tiff, rich_tiff, turned

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
MAX_PIXELS = 150_000_000
# Pillow knows more, but reads some of them by starting other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
_MOST_VALUES = 1_000_000_000
# Pillow's decoders, tifffile and imagecodecs raise all of these.
_DECODING_ERRORS = (
    *(OSError, ValueError, SyntaxError, EOFError, TypeError),
    *(RuntimeError, LookupError, ArithmeticError, struct.error),
)
_STRIP_ROWS = 1024
_CUT_OUT = 0.75  # the share of the pixels that are wholly opaque or wholly clear
_NO_DATA = 1e30  # GIS tools fill gaps with the largest float
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini", "lost+found")


class UnreadableImage(WeightportError):
    """`cause` completes a sentence that begins with the file's name."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path} {cause}.", "Replace or remove the file.", path)
        self.args = (path, cause)  # what pickling passes back to __init__
        self.cause = cause


class Extent(NamedTuple):
    """The least and the greatest value of an image that has more than 8 bits."""

    low: float
    high: float
    is_float: bool


@dataclass(frozen=True, slots=True)
class Bands:
    """`alpha` is set if the last band is marked as transparency. A "cut-out" one also looks like it."""

    count: int = 3
    alpha: Literal["", "constant", "cut-out", "varied"] = ""
    extent: Extent | None = None


_RGB = Bands()


@dataclass(frozen=True, slots=True)
class ImageInfo:
    """
    Attributes:
        stored_size: (width, height) of the pixels as they lie in the file.
        orientation: EXIF orientation, 1 to 8; 1 also where it is absent or invalid.
        digest: of the file's bytes.
    """

    stored_size: tuple[int, int]
    orientation: int
    digest: bytes
    bands: Bands = _RGB

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if self.orientation >= 5 else (width, height)


def read_values(path: str | Path, *, upright: bool = True) -> tuple[np.ndarray, bool]:
    """(height, width, bands) as they are stored, and whether the last band is marked as transparency.

    They are turned as the EXIF orientation says unless `upright` is false. A TIFF is always turned.
    """
    with _opened(path) as image:
        values, has_alpha = _values(image, path)
        return turned(values, _orientation(image) if upright else 1), has_alpha


def pillow_values(image: Image.Image) -> tuple[np.ndarray, Bands]:
    """Of an image that the caller opened, upright."""
    image.load()
    return turned(_values(image, "")[0], _orientation(image)), _bands(image, "")


def open_image(
    path: str | Path,
    *,
    upright: bool = True,
    intensity_range: tuple[float, float] = UNSTATED_RANGE,
    side: int = 0,
) -> Image.Image:
    """As 8-bit RGB, to look at."""
    values, has_alpha = read_values(path, upright=upright)
    return as_picture(scaled(values[..., : min(3, values.shape[2] - has_alpha)], intensity_range), side)


def as_picture(pixels: np.ndarray, side: int = 0) -> Image.Image:
    """The first three bands of (height, width, bands) from 0 to 255.

    With `side`, a large image is shrunk by a whole factor that leaves its longer side at least so long.
    """
    if side and (factor := max(pixels.shape[:2]) // side) > 1:
        rows = _STRIP_ROWS // factor * factor or factor
        strips = (as_picture(pixels[top : top + rows]).reduce(factor) for top in range(0, len(pixels), rows))
        return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))
    shown = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, -1, -1]]
    return Image.fromarray(shown if shown.dtype == np.uint8 else np.rint(shown).clip(0, 255).astype(np.uint8))


def scaled(values: np.ndarray, intensity_range: tuple[float, float]) -> np.ndarray:
    """From 0 to 255; as float32 unless they have 8 bits. Without a range, the image's own `usual_range`."""
    if values.dtype == np.uint8:
        return values
    black, white = usual_range(_extent(values)) if intensity_range == UNSTATED_RANGE else intensity_range
    with np.errstate(over="ignore"):
        pixels = np.subtract(values, black, dtype=np.result_type(values, np.float32))
        pixels = pixels.astype(np.float32, copy=False)
        pixels *= 255 / (white - black)
    return np.nan_to_num(pixels.clip(0, 255, out=pixels), copy=False)


def usual_range(extent: Extent) -> tuple[float, float]:
    """Sensors store 10, 12 or 14 bits in 16, so this is the narrowest such range that holds the values."""
    black, widths = min(extent.low, 0), [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if extent.is_float and extent.high < 4:  # reflectances go a little over 1
        return black, max(extent.high, 1)
    return black, next((black + width for width in widths if extent.high <= black + width), extent.high)


def probe_image(path: str | Path) -> ImageInfo:
    """Prove that the whole file decodes, as cheaply as its format allows."""
    with _opened(path) as image, _content(path) as file:
        digest = hashlib.file_digest(file, "sha1").digest()
        if isinstance(image, Tiff):
            return ImageInfo(image.layout.size, 1, digest, _bands(image, path))
        size, bands = image.size, _bands(image, path)
        image.draft("L", (1, 1))  # a JPEG is then decoded at an eighth of its size
        image.load()
        if image.format == "TIFF":  # Pillow turns these as it decodes them
            size = image.size
        return ImageInfo(size, _orientation(image), digest, bands)


def bands_of(path: str | Path) -> Bands:
    """From the header alone, for an ordinary image."""
    with _opened(path) as image:
        return _bands(image, path)


def upright_size(path: str | Path) -> tuple[int, int]:
    """(width, height) of what `open_image` gives, from the header alone where the format allows."""
    with _opened(path) as image:
        if isinstance(image, Tiff):
            return image.layout.size
        if image.format == "TIFF":
            image.load()
        return ImageInfo(image.size, _orientation(image), b"").upright_size


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def visible_files(folder: str | Path, *, strict: bool = True) -> Iterator[tuple[str, list[str]]]:
    """Each folder under `folder` with its files' names, sorted, without hidden files and system clutter.

    Links to folders are followed, except back into a folder that is being walked. A folder that cannot be
    listed is an error if `strict`.
    """

    def refuse(error: OSError) -> None:
        message = f"Could not list {error.filename}: {error.strerror}."
        raise WeightportError(message, "Check its permissions.", error.filename) from error

    above: dict[str, frozenset[object]] = {}
    for current, folders, names in os.walk(folder, onerror=refuse if strict else None, followlinks=True):
        status, ancestors = os.stat(current), above.pop(current, frozenset())
        # Some of Windows' network drives number every folder 0.
        if (identity := (status.st_dev, status.st_ino or os.path.realpath(current))) in ancestors:
            folders.clear()
            continue
        folders[:] = _visible(folders)
        above |= {os.path.join(current, name): ancestors | {identity} for name in folders}
        yield current, _visible(names)


def find_images(places: Iterable[str | Path]) -> list[Path]:
    """The files that are named, and the images under the folders that are named, each once."""
    found: list[Path] = []
    for place in map(Path, places):
        if not place.exists():
            raise WeightportError(f"{place} does not exist.", "Check the path.", str(place))
        if not place.is_dir():
            found.append(place)
            continue
        files = (Path(folder, name) for folder, names in visible_files(place) for name in names)
        if not (inside := [file for file in files if is_image_name(file.name)]):
            remedy = f"Images end in {', '.join(IMAGE_SUFFIXES)}."
            raise WeightportError(f"{place} holds no images.", remedy, str(place))
        found += inside
    return list(dict.fromkeys(found))


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name not in _CLUTTER)


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image | Tiff]:
    name = str(path)
    too_large = f"has more than {MAX_PIXELS // 10**6} megapixels, which is the limit"
    if not os.path.isfile(path):
        raise UnreadableImage(name, "is not a regular file" if os.path.exists(path) else "does not exist")
    Image.init()
    try:
        with ExitStack() as stack:
            file = cast(BinaryIO, stack.enter_context(_content(path)))
            image: Image.Image | Tiff | None = stack.enter_context(rich_tiff(file))
            if image is None:
                warnings.filterwarnings(
                    "ignore", category=Image.DecompressionBombWarning
                )  # the limit is ours
                formats = [known for known in _FORMATS if known in Image.OPEN]
                image = stack.enter_context(Image.open(file, formats=formats))
            (width, height), bands = image.layout[:2] if isinstance(image, Tiff) else (image.size, 1)
            if width * height > MAX_PIXELS:
                raise UnreadableImage(name, too_large)
            if bands > MOST_BANDS or width * height * bands > _MOST_VALUES:
                limits = f"{MOST_BANDS} bands and {_MOST_VALUES // 10**6:,} million values"
                raise UnreadableImage(
                    name, f"has {bands:,} bands of {width}x{height}; the limits are {limits}"
                )
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImage(name, too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(name, _what_it_is(path)) from error
    except PermissionError as error:
        raise UnreadableImage(name, "may not be read (permission denied)") from error
    except NotImplementedError as error:
        raise UnreadableImage(name, f"is of a kind that is not supported ({error})") from error
    except _DECODING_ERRORS as error:
        raise UnreadableImage(name, f"is damaged ({error})") from error


def _content(path: str | Path) -> io.BytesIO | io.BufferedReader:
    """A LabelMe file stands for the image that it holds."""
    if str(path).lower().endswith(".json"):
        text = Path(path).read_bytes()  # only its base64 matters, which any code page leaves alone
        document = json.loads(text.decode(json.detect_encoding(text), "replace"))
        if not isinstance(document, dict) or not document.get("imageData"):
            raise UnidentifiedImageError
        return io.BytesIO(base64.b64decode(document["imageData"]))
    return open(path, "rb")


def _what_it_is(path: str | Path) -> str:
    with open(path, "rb") as file:
        start = file.read(64)
    if not start:
        return "is empty"
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the image (run `git lfs pull`)"
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, not an image"
    if start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        return "is a HEIC image, which must first be converted to JPEG or PNG"
    return "is not an image of a known format"


def _orientation(image: Image.Image | Tiff) -> int:
    if isinstance(image, Tiff):
        return 1
    if image.format == "PNG" and "exif" not in image.info:  # to look further would decode it
        return 1
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (OSError, ValueError, SyntaxError):  # damaged metadata does not harm the pixels
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _values(image: Image.Image | Tiff, path: str | Path) -> tuple[np.ndarray, bool]:
    if isinstance(image, Tiff):
        return image.values(), image.layout.has_alpha
    if _is_deep_colour(image):
        import imagecodecs

        with _content(path) as file:
            values = imagecodecs.png_decode(file.read())
        return values, values.shape[2] in (2, 4)
    image.load()
    if image.mode == "P" and "transparency" in image.info:  # a palette's transparency is never data
        image = image.convert("RGBA").convert("RGB")
    elif not image.mode.startswith(("I", "F")) and image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return _as_array(image), image.mode in ("LA", "RGBA")


def _as_array(image: Image.Image) -> np.ndarray:
    """(height, width, bands). Pillow's own way holds two more copies of the image, so it gets only strips."""
    corner = np.atleast_3d(np.asarray(image.crop((0, 0, 1, 1))))
    values = np.empty((image.height, image.width, corner.shape[2]), corner.dtype)
    for top in range(0, image.height, _STRIP_ROWS):
        strip = values[top : top + _STRIP_ROWS]
        strip[:] = np.atleast_3d(np.asarray(image.crop((0, top, image.width, top + len(strip)))))
    return values


def _is_deep_colour(image: Image.Image) -> bool:
    """Pillow keeps only the upper 8 bits of these. Ask before loading it."""
    return (
        image.format == "PNG" and not image.mode.startswith("I") and ";16" in str(getattr(image, "tile", ""))
    )


def _bands(image: Image.Image | Tiff, path: str | Path) -> Bands:
    if not isinstance(image, Tiff) and not _is_deep_colour(image):
        if image.mode in ("L", "1"):
            return Bands(1)
        if image.mode not in ("LA", "RGBA") and not image.mode.startswith(("I", "F")):
            return _RGB
    return array_bands(*_values(image, path), may_be_cut_out=not isinstance(image, Tiff))


def array_bands(values: np.ndarray, has_alpha: bool, may_be_cut_out: bool = False) -> Bands:
    if has_alpha and np.ptp(values[..., -1]) == 0:
        return Bands(
            values.shape[2], "constant", None if values.dtype == np.uint8 else _extent(values[..., :-1])
        )
    extent = None if values.dtype == np.uint8 else _extent(values)
    if has_alpha and may_be_cut_out:
        alpha = values[..., -1]
        if np.mean((alpha == 0) | (alpha == np.iinfo(alpha.dtype).max)) >= _CUT_OUT:
            return Bands(values.shape[2], "cut-out", extent)
    return Bands(values.shape[2], "varied" if has_alpha else "", extent)


def _extent(values: np.ndarray) -> Extent:
    is_float = values.dtype.kind == "f"
    if is_float:
        values = values[np.abs(values) < min(_NO_DATA, float(np.finfo(values.dtype).max))]
    return Extent(float(values.min()), float(values.max()), is_float) if values.size else Extent(0, 0, True)
