"""Drop on reading, and remake on writing, Swin's index and mask buffers and DINOv2's mask token."""

import numpy as np

from weightport.model.checkpoint import Checkpoint
from weightport.model.families.swin import Swin
from weightport.model.families.vit import Vit
from weightport.model.modules import Module, Parameter
from weightport.model.tensors import Tensor
from weightport.passes.changes import changed

_MASK_TOKEN = "extra.mask_token"


def window_index(side: int) -> np.ndarray:
    """(side², side²): the row of a bias table for each query and key of a window."""
    rows, columns = np.divmod(np.arange(side**2), side)
    return (rows[:, None] - rows + side - 1) * (2 * side - 1) + columns[:, None] - columns + side - 1


def _shift_mask(cells: int, side: int) -> np.ndarray:
    """(windows, side², side²) for a square map: -100 between cells that only the shift brought together."""
    parts = np.digitize(np.arange(cells), [cells - side, cells - side // 2]).reshape(-1, side)
    regions = (3 * parts[:, None, :, None] + parts[None, :, None, :]).reshape(-1, side**2)
    return np.float32(-100) * (regions[:, None] != regions[:, :, None])


def _blocks(checkpoint: Checkpoint) -> list[tuple[int, int, int]]:
    """The stage, number and window of each block of a Swin."""
    body = checkpoint.architecture.body
    stages = zip(body.blocks, body.windows, strict=True) if isinstance(body, Swin) else ()
    return [(s, b, side) for s, (count, side) in enumerate(stages) for b in range(count)]


def read_buffers(checkpoint: Checkpoint) -> Checkpoint:
    """An index other than the usual one stays, and is reported: the bias tables would mean something else."""
    usual = [
        name
        for stage, number, side in _blocks(checkpoint)
        for kind in ("index", "flat_index")
        if (index := checkpoint.modules.get(name := f"extra.{kind}.{stage}.{number}"))
        and np.array_equal(index.weight.load().ravel(), window_index(side).ravel().astype(index.weight.dtype))
    ]
    idle = usual + [
        name for name in checkpoint.modules if name.startswith(("extra.shift_mask.", _MASK_TOKEN))
    ]
    return changed(checkpoint, {}, idle) if idle else checkpoint


def write_buffers(checkpoint: Checkpoint) -> Checkpoint:
    """Each is written only where the table has a row for it."""
    body, buffers = checkpoint.architecture.body, dict[str, Module]()
    if isinstance(body, Vit):
        buffers[_MASK_TOKEN] = Parameter(Tensor.of(np.zeros((1, body.width), np.float32)))
    for stage, number, side in _blocks(checkpoint):
        buffers[f"extra.index.{stage}.{number}"] = Parameter(Tensor.of(window_index(side)))
        buffers[f"extra.flat_index.{stage}.{number}"] = Parameter(Tensor.of(window_index(side).ravel()))
        cells = checkpoint.conventions.built_size >> (stage + 2)
        if number % 2 and cells > side and cells % side == 0:
            buffers[f"extra.shift_mask.{stage}.{number}"] = Parameter(Tensor.of(_shift_mask(cells, side)))
    return changed(checkpoint, buffers) if buffers else checkpoint
