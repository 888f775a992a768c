"""Find image files, and open any of them as 8-bit RGB."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from weightport.model.errors import WeightportError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
MAX_PIXELS = 150_000_000
# Pillow knows more, but reads some of them by starting other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini", "lost+found")


class UnreadableImage(WeightportError):
    """`cause` completes a sentence that begins with the file's name."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"{path} {cause}.", "Replace or remove the file.", path)
        self.args = (path, cause)  # what pickling passes back to __init__
        self.cause = cause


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

    @property
    def upright_size(self) -> tuple[int, int]:
        width, height = self.stored_size
        return (height, width) if self.orientation >= 5 else (width, height)


def open_image(path: str | Path, *, upright: bool = True) -> Image.Image:
    """Decode to 8-bit RGB without alpha, turned as its EXIF orientation says unless `upright` is false."""
    with _opened(path) as image:
        image.load()
        orientation = _orientation(image) if upright else 1
        rgb = _as_rgb(image)
    rgb.info.clear()  # Pillow would write the metadata again, which fails where it is damaged
    rgb.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(rgb, in_place=True)
    return rgb


def probe_image(path: str | Path) -> ImageInfo:
    """Prove that the whole file decodes, as cheaply as its format allows."""
    with _opened(path) as image, open(path, "rb") as file:
        size = image.size
        image.draft("L", (1, 1))  # a JPEG is then decoded at an eighth of its size
        image.load()
        if image.format == "TIFF":  # Pillow turns these as it decodes them
            size = image.size
        return ImageInfo(size, _orientation(image), hashlib.file_digest(file, "sha1").digest())


def upright_size(path: str | Path) -> tuple[int, int]:
    """(width, height) of what `open_image` gives, from the header alone where the format allows."""
    with _opened(path) as image:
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

    above: dict[str, frozenset[tuple[int, int]]] = {}
    for current, folders, names in os.walk(folder, onerror=refuse if strict else None, followlinks=True):
        status, ancestors = os.stat(current), above.pop(current, frozenset())
        if (identity := (status.st_dev, status.st_ino)) in ancestors:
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
def _opened(path: str | Path) -> Iterator[Image.Image]:
    name = str(path)
    too_large = f"has more than {MAX_PIXELS // 10**6} megapixels, which is the limit"
    if not os.path.isfile(path):
        raise UnreadableImage(name, "is not a regular file" if os.path.exists(path) else "does not exist")
    Image.init()
    try:
        with Image.open(path, formats=[known for known in _FORMATS if known in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(name, too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImage(name, too_large) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(name, _what_it_is(path)) from error
    except PermissionError as error:
        raise UnreadableImage(name, "may not be read (permission denied)") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:  # Pillow's decoders raise all
        raise UnreadableImage(name, f"is damaged ({error})") from error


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


def _orientation(image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info:  # to look further would decode it
        return 1
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except (OSError, ValueError, SyntaxError):  # damaged metadata does not harm the pixels
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(_eight_bits(np.asarray(image))).convert("RGB")
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """Pillow's own conversion clips at 255, which turns a 16-bit image white.

    Sensors store 10, 12 or 14 bits in 16, so white is the top of the narrowest range that holds the values.
    """
    whites = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if values.dtype.kind == "f":
        whites.insert(0, 1)
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    values -= min(values.min(), 0)
    brightest = float(values.max())
    white = next((white for white in whites if brightest <= white), brightest)
    return np.rint(values * (255 / white)).astype(np.uint8)
