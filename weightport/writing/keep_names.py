"""`convert --keep-names` and `--rename`: write any network's tensors, as they are, in another file format."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from weightport.configs.framework import STAMP_KEY
from weightport.containers.byte_range import ByteRange
from weightport.containers.reading import read_contents
from weightport.containers.writing import stored_dtype, write_tensors
from weightport.files import flushing, replacing
from weightport.model.errors import WeightportError, error_about
from weightport.model.findings import Finding, rule
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.words import counted


def repacking_findings(file: TensorFile, tensors: Mapping[str, Tensor], container: str) -> list[Finding]:
    return [*_left_out(file), *_widened(tensors, container)]


def _left_out(file: TensorFile) -> Iterator[Finding]:
    if names := file.passed_over:
        yield Finding.warning(
            "unread-tensors",
            where=names[0],
            message=f"The copy lacks {counted(len(names), 'value')} of {file.source} that weightport does "
            "not read, such as sparse or quantised tensors, or a second checkpoint in the file.",
            items=names,
            remedy="If they are weights, save them as dense numeric tensors in their own framework.",
        )


@rule("widened-tensors")
def _widened(tensors: Mapping[str, Tensor], container: str) -> Iterator[Finding]:
    """The container has no such number type, so the tensors were stored in a wider one. No value changed.

    Likewise MXNet's files have no scalars, so one is stored with shape (1,).
    """
    if keys := [key for key, t in tensors.items() if stored_dtype(container, t.dtype) != t.dtype]:
        message = f"{container} cannot hold the type of {len(keys)} tensors, so they are widened exactly."
        yield Finding.note("widened-tensors", where=keys[0], message=message, items=tuple(keys))
    if keys := [key for key, tensor in tensors.items() if container == "mxnet" and not tensor.shape]:
        message = f"MXNet has no scalars, so {len(keys)} tensors are stored with shape (1,)."
        yield Finding.note("widened-tensors", where=keys[0], message=message, items=tuple(keys))


def repacking_notes(file: TensorFile, container: str) -> tuple[str, ...]:
    if STAMP_KEY in file.metadata and container not in ("safetensors", "keras-h5"):
        lost = (
            f"The {container} copy does not record the source's pixel mean, std and other settings. "
            "Keep the source's config beside it, with the same name before the extension."
        )
        return (*file.notes, lost)
    return file.notes


def repack(
    file: TensorFile, tensors: Mapping[str, Tensor], container: str, path: Path, *, force: bool
) -> None:
    is_from_torch = file.container.startswith(("torch", "memory"))
    metadata = {"format": "pt"} if container == "safetensors" and is_from_torch else {}
    keeps_all = file.container == container == "safetensors"
    metadata |= {key: str(value) for key, value in file.metadata.items() if keeps_all or key == STAMP_KEY}
    with replacing(path, force=force) as temporary, flushing(temporary):
        write_tensors(container, temporary, tensors, metadata=metadata)
        try:  # each container has limits of its own, which the source's tensors may pass
            read_contents(ByteRange.open(temporary, "It"), temporary)
        except WeightportError as error:
            fault = f"was not written, because weightport could not read it again. {error.message}"
            raise error_about(path, fault, "Choose another format, such as safetensors.") from error
