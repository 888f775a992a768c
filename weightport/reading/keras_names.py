"""Names for the layers of an early Keras 3 weights file, which holds only their kinds and their order."""

import re
from collections.abc import Iterator
from dataclasses import replace

from weightport.model.architecture import Traits, from_names
from weightport.model.families import vgg
from weightport.model.tensors import Tensor, TensorFile
from weightport.tables.spelling import Speller
from weightport.tables.table import Table

_PATH = re.compile(r".*(?:^|[/\\])(conv2d|batch_normalization|dense)(?:_([0-9]{1,4}))?/vars/([0-3])")
_KINDS = {"conv2d": "conv", "batch_normalization": "batchnorm", "dense": "linear"}
_FIELDS = ("weight", "bias", "mean", "var")


def with_keras_names(file: TensorFile, table: Table) -> TensorFile:
    """`table`'s names, if the layers are just those of keras.applications' ResNets or VGG16."""
    layers: dict[str, dict[int, dict[str, Tensor]]] = {kind: {} for kind in _KINDS.values()}
    for path, tensor in file.tensors.items():
        match = _PATH.fullmatch(path)
        if match is None:
            return file
        layers[_KINDS[match[1]]].setdefault(int(match[2] or 0), {})[_FIELDS[int(match[3])]] = tensor
    convs, norms, linears = ([found[number] for number in sorted(found)] for found in layers.values())
    kernels = "".join(
        str(conv["weight"].shape[:1]).strip("(,)") if "weight" in conv else "?" for conv in convs
    )

    if kernels == "3" * sum(vgg.VGG16) and not norms and len(linears) in (0, 3):
        conv_names = vgg.conv_names(vgg.VGG16)
        linear_names = ["top.fc1", "top.fc2", "classifier"]
    elif re.fullmatch(r"7(1311(131)*){4}", kernels) and len(norms) == len(convs) and len(linears) < 2:
        conv_names, linear_names = list(_resnet_layers(kernels)), ["classifier"]
    else:
        return file
    speller = Speller(table, Traits(), from_names(conv_names).body)
    named = {
        "conv": zip(conv_names, convs, strict=True),
        "batchnorm": zip((f"{name}.norm" for name in conv_names), norms, strict=False),
        "linear": zip(linear_names, linears, strict=False),
    }
    tensors = {
        next(iter(speller.keys(name, kind, field)[0]), tensor.key): tensor
        for kind, pairs in named.items()
        for name, layer in pairs
        for field, tensor in layer.items()
    }
    if len(tensors) < len(file.tensors):  # several models, each counting from 0
        return file
    note = "The file names no layers. They were taken to be in the order of keras.applications."
    return replace(file, tensors=tensors, notes=(*file.notes, note))


def _resnet_layers(kernels: str) -> Iterator[str]:
    """Keras lists a block's shortcut between its second convolution and its third."""
    yield "stem"
    stage, block = 1, 0
    for found in re.finditer(r"1311(?=1|$)|131", kernels):
        has_shortcut = len(found[0]) == 4
        stage, block = (stage + 1, 0) if has_shortcut else (stage, block + 1)
        for layer in ("conv1", "conv2", *["shortcut"] * has_shortcut, "conv3"):
            yield f"res{stage}.{block}.{layer}"
