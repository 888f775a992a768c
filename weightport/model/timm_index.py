"""What is known of timm's architectures without torch: their layers, feature maps and inputs.

`make timm-index` writes the index, with a member for each of timm's model files and a line for each
architecture. One that it lacks, or one with constructor arguments, is described by building it.
"""

import json
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from weightport.model.errors import WeightportError

PATH = Path(__file__).with_suffix(".zip")
CATALOGUE = "catalogue.json"
_TRACER = "weightport.detector.bodies.timm_tracing"
_SECONDS_TO_BUILD = 300
# Arguments of timm's builder, and not of a model: they read files, download, or wrap the model.
_NOT_OF_A_MODEL = (
    "pretrained",
    "checkpoint",
    "cache_dir",
    "feature",
    "device",
    "dtype",
    "model_cfg",
    "pruned",
)


class Layer(NamedTuple):
    """
    Attributes:
        path: of a module in timm's model; for a tensor that is in no layer, its key.
        kind: "conv", "linear", "batchnorm", "its batchnorm" (that of the convolution before
            it), "norm" (one without statistics), "parameter", "buffer", or "index" (a buffer of integers).
        level: the first feature map that depends on it; -1 in the head.
    """

    path: str
    kind: str
    shape: tuple[int, ...]
    level: int
    has_bias: bool = False
    groups: int = 1
    stride: int = 1

    @property
    def key(self) -> str:
        """Of its weight."""
        return self.path if self.kind in ("parameter", "buffer", "index") else f"{self.path}.weight"


class Description(NamedTuple):
    """
    Attributes:
        file: of timm's that defines it.
        any_size: the constructor arguments that let it take other sizes than its own `size`.
        multiple: of which an image's sides must be. 0 if it takes only its own size.
        inputs: each mean and std that its published weights take, with their tags. The default comes first.
        is_built_for_size: its constructor takes that size.
        classifier: the path of its last layer.
        eps, layer_eps: of its first batch norm, and of its first other norm.
        buffers: the names of the tensors that it computes, which files of older versions hold.
        problem: why it cannot be a body; empty if it can.
        maps: the stride and the width of each that `forward_intermediates` gives.
        shrinks: its layers do not pad, so that a map lacks cells at the border.
        normed: it can apply its final norm to them.
        recipe: equal for architectures whose layers have the same types and settings.
        standardises: its first convolution standardises its own filters, which undoes any change of scale.
    """

    file: str
    any_size: Mapping[str, bool]
    size: tuple[int, int]
    multiple: int
    inputs: list[tuple[list[float], list[float], list[str]]]
    is_built_for_size: bool
    classifier: str
    eps: float
    layer_eps: float
    buffers: list[str]
    problem: str
    maps: list[tuple[int, int]]
    shrinks: bool
    normed: bool
    recipe: str
    layers: tuple[Layer, ...]
    standardises: bool

    @classmethod
    def parse(cls, text: str | bytes) -> "Description":
        record = json.loads(text)
        layers = tuple(
            Layer(path, kind, tuple(shape), *rest) for path, kind, shape, *rest in record["layers"]
        )
        return cls(**record | {"layers": layers})


@cache
def catalogue() -> dict[str, Any]:
    """timm's "version", and under "architectures" each one's file and landmarks, as (key, outputs)."""
    with zipfile.ZipFile(PATH) as index:
        return json.loads(index.read(CATALOGUE))


@lru_cache(maxsize=256)
def description_of(name: str, arguments: str = "{}") -> Description | None:
    """None if timm has no such architecture. `arguments` are its constructor's, as JSON."""
    entry = catalogue()["architectures"].get(name)
    if entry and arguments == "{}":
        return Description.parse(_lines(entry[0])[name])
    return _built(name, arguments) if entry or installed_version() != catalogue()["version"] else None


def arguments_of(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text), dict):
            return arguments
    message = f"The arguments that are recorded for this timm model are damaged: {text[:80]}"
    raise WeightportError(message, "Convert again from the source.")


def landmarks_of(description: Description) -> tuple[Layer, ...]:
    """The layers by which a file is searched for it. Several, so that a hole does not hide it."""
    layers = [one for one in description.layers if one.level >= 0 and one.kind in ("conv", "linear")]
    return layers[0], layers[len(layers) // 2], layers[-1]


def installed_version() -> str:
    from importlib.metadata import version  # slow to import

    return version("timm")


@lru_cache(maxsize=8)
def _lines(file: str) -> dict[str, bytes]:
    with zipfile.ZipFile(PATH) as index:
        pairs = (line.partition(b" ") for line in index.read(file).splitlines())
        return {name.decode(): text for name, _, text in pairs}


def _built(name: str, arguments: str) -> Description | None:
    """In a process of its own, which alone imports torch, and which a config cannot keep busy for ever."""
    subject = f"timm's {name}" + f" with the arguments {arguments}" * (arguments != "{}")
    remedy = "Correct `model_args` in the model's config.json."
    if refused := [key for key in arguments_of(arguments) if key.startswith(_NOT_OF_A_MODEL)]:
        raise WeightportError(f"{subject} is not built: {refused[0]} does not describe a network.", remedy)
    command = [sys.executable, "-P", "-m", _TRACER, name, arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_BUILD)
    except (subprocess.TimeoutExpired, OSError, ValueError) as error:
        raise WeightportError(f"{subject} could not be built: {type(error).__name__}.", remedy) from error
    if done.returncode:
        cause = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        raise WeightportError(f"{subject} could not be built: {cause}", remedy)
    return Description.parse(done.stdout.splitlines()[-1]) if done.stdout else None
