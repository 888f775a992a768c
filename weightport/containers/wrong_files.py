"""Errors that name what a file is when it is no checkpoint: an HTML page, an archive, an LFS pointer."""

import re
from collections.abc import Iterable

from weightport.containers import refusals
from weightport.containers.byte_range import ByteRange
from weightport.containers.paths import looks_like_weights
from weightport.model.errors import WeightportError, error_about

_EXPORT = "Load it in that framework and save the weights as safetensors or npz, or export it to ONNX."
_NAME_THE_WEIGHTS = "Give the weights file. A config goes after --config."
_UNPACK = "Unpack it with {}, and give the checkpoint inside."
# (pattern at the start of the file, what it is, the next step)
_SIGNATURES = (
    (
        rb"version https://git-lfs\.github\.com/spec/",
        "a Git LFS pointer, not the file that it points to",
        "Run `git lfs install && git lfs pull` in its repository, or use the site's download button.",
    ),
    (
        rb"(\.\./|/)*(\.git/)?annex/objects/",
        "a git-annex pointer, not the file that it points to",
        "Run `git annex get` on it.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<!doctype\s+html|<html|<head|<body|<script|<!--|<meta)",
        "an HTML page, not a checkpoint: the download gave a login, warning or error page",
        "Open the address in a browser and use the direct link to the file.",
    ),
    (
        rb"\s*<(\?xml|Error>)",
        "XML text, such as a server's error message",
        "Check the address and download it again.",
    ),
    (rb"BZh[1-9]1AY", "a bzip2 archive", _UNPACK.format("`bunzip2` or `tar xf`")),
    (rb"\xfd7zXZ\x00", "an xz archive", _UNPACK.format("`unxz` or `tar xf`")),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK.format("`unzstd`")),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK.format("`7z x`")),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK.format("`unrar x`")),
    (
        rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a",
        "an image, not a checkpoint",
        "Check the order of the arguments.",
    ),
    (rb"%PDF-", "a PDF document, not a checkpoint", "Check the path."),
    (rb"\x00\x05\x16\x07", "a macOS resource file", "Give the file of the same name without `._` in front."),
    (rb"\x00{512}", "filled with zeros at its start, as after an unfinished download", "Download it again."),
)
_OTHER_FRAMEWORKS = (
    (rb"GGUF", "a GGUF file"),
    (rb"....TFL3", "a TensorFlow Lite model"),
    (
        rb"[\x81-\x8f][\xa1-\xbf][ -~]{1,31}[\x80-\x8f\xde\xc7-\xc9\x00-\x7f]",
        "a Flax (JAX) msgpack checkpoint",
    ),
    (rb"\x04\x00\x00\x00\x01\x00\x00\x00\x03\x00\x00\x00V 1", "a Lua Torch7 file"),
    (rb"\x00{4}[\x01\x02]\x00{3}[\x00-\x09]\x00{3}.{4}", "a Darknet weights file"),
    (rb"MATLAB \d", "a MATLAB file"),
    (rb"\n.{1,3}\n.{1,200}\x12\x0bPlaceholder", "a frozen TensorFlow graph"),
    (rb"\x08\x01\x12.{1,4}\n.*serve", "the graph of a TensorFlow SavedModel (give its folder instead)"),
    # A protocol buffer with an optional name, then layers in field 100, or in field 2 in the oldest files.
    (rb"(\n.{1,200}?)?\xa2\x06.{1,5}\n.{1,200}\x12", "a Caffe model"),
    (rb"\n[\x01-\x7f][ -~]{1,127}\x12.{1,5}[\x12\x1a\x22\n].*(conv|data)", "a Caffe model"),
)


def error_for(source: ByteRange, head: bytes) -> WeightportError:
    """For a file that no reader claimed, which starts with `head`."""
    name = source.name
    if not head:
        return error_about(name, "is empty (0 bytes).", "The download or save failed. Get the file again.")
    for pattern, what, remedy in _SIGNATURES:
        if re.match(pattern, head):
            return error_about(name, f"is {what}.", remedy)
    if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar":
        return _tar_or_gzip(source, head)
    if is_text(head):
        start = head.decode("utf-8-sig", "replace").strip().partition("\n")[0][:80]
        if start.startswith("model_checkpoint_path"):
            remedy = "It lists TensorFlow checkpoints: give the .index file of one."
        else:
            remedy = f"{_NAME_THE_WEIGHTS} If this should be the weights, the download failed."
        return error_about(name, f"is a text file, not a checkpoint. It starts with {start!r}.", remedy)
    for pattern, what in _OTHER_FRAMEWORKS:
        if re.match(pattern, head, re.DOTALL):
            return refusals.unsupported(name, f"is {what}", _EXPORT)
    if source.size < 16 or name.endswith(".index"):
        return refusals.truncated(name, f"its {source.size:,} bytes are not a whole checkpoint")
    return error_about(
        name,
        f"is in no checkpoint format that weightport knows. It starts with {head[:8].hex(' ')}.",
        "`weightport formats` lists what can be read. If it should be one of those, get the file again.",
    )


def is_text(head: bytes) -> bool:
    return (
        re.search(rb"[\x00-\x08\x0e-\x1a]", head) is None
        and "\ufffd" not in head.decode(errors="replace")[:-1]
    )


def archive_of(name: str, kind: str, members: Iterable[str], command: str) -> WeightportError:
    names = list(members)
    inside = [member for member in names if looks_like_weights(member)]
    listed = ", ".join(refusals.shown(member) for member in (inside or names)[:3])
    if inside:
        fault = f"is a {kind} archive that holds the checkpoint: {listed}."
    else:
        fault = f"is a {kind} archive, not a checkpoint." + f" It holds {listed}." * bool(names)
    return error_about(name, fault, _UNPACK.format(f"`{command}`"))


def _tar_or_gzip(source: ByteRange, head: bytes) -> WeightportError:
    """Only the first MiB is unpacked, for the names in it."""
    import zlib

    start, is_gzip = source.head(refusals.MIB), head.startswith(b"\x1f\x8b")
    if is_gzip:
        try:
            start = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(start, refusals.MIB)
        except zlib.error:
            return refusals.damaged(source.name, "it is a gzip archive that does not decompress")
        if start[257:262] != b"ustar":
            return archive_of(source.name, "gzip", [], "gunzip")
    headers = (start[at : at + 512] for at in range(0, len(start), 512))
    names = [
        block[:100].partition(b"\0")[0].decode(errors="replace")
        for block in headers
        if block[257:262] == b"ustar"
    ]
    return archive_of(source.name, "gzipped tar" if is_gzip else "tar", names, "tar xf")
