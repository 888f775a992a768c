"""Traces a module on pixels into an ONNX graph that takes any size."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import nn

from weightport.export.graph import OPSET
from weightport.model.errors import WeightportError
from weightport.model.family import Body

# Not square, and no multiple of a patch or window, so that the trace takes the branches that pad or resample.
_TRACED_SIZE = (259, 333)
_SMOOTH_RESIZING = {"aten::_upsample_bicubic2d_aa": "cubic", "aten::_upsample_bilinear2d_aa": "linear"}


def traced(module: nn.Module, family: Body) -> onnx.GraphProto:
    """The exporter that is built on torch.export fixes the padding of the tf_ models at one size."""
    file, pixels = io.BytesIO(), torch.zeros(2, family.in_channels, *_TRACED_SIZE)
    ours = {operator: _smooth_resize(mode) for operator, mode in _SMOOTH_RESIZING.items()}
    ours["aten::repeat_interleave"] = _repeat_each
    for operator, write in ours.items():
        torch.onnx.register_custom_op_symbolic(operator, write, OPSET)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), _rounding_traced():
            torch.onnx.export(
                module.eval(),
                (pixels,),
                file,  # type: ignore[arg-type]
                input_names=["pixels"],
                dynamic_axes={"pixels": {0: "batch", 2: "height", 3: "width"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # timm's code and the exporter fail in every way
        raise WeightportError(
            f"torch cannot write {family} as ONNX: {str(error).partition(chr(10))[0][:200]}",
            "Convert --to safetensors, and run it with `weightport predict`.",
        ) from error
    finally:
        for operator in ours:
            torch.onnx.unregister_custom_op_symbolic(operator, OPSET)
    return onnx.load_from_string(file.getvalue()).graph


@contextmanager
def _rounding_traced() -> Iterator[None]:
    """While tracing a size is a tensor, which `math.ceil` and `math.floor` would turn into a fixed number."""
    ours = {"__ceil__": lambda size: size.ceil().long(), "__floor__": lambda size: size.floor().long()}
    added = [name for name in ours if not hasattr(torch.Tensor, name)]
    for name in added:
        setattr(torch.Tensor, name, ours[name])
    try:
        yield
    finally:
        for name in added:
            delattr(torch.Tensor, name)


def _repeat_each(g: Any, x: Any, repeats: Any, axis: Any, *others: Any) -> Any:
    """torch's own turns an axis of -1 positive in place, and with it every other -1 in the graph."""
    zero, one = (g.op("Constant", value_t=torch.tensor(number)) for number in (0, 1))
    length = g.op("Gather", g.op("Shape", x), axis, axis_i=0)
    places = g.op("Div", g.op("Range", zero, g.op("Mul", length, repeats), one), repeats)
    return g.op("Gather", x, places, axis_i=int(axis.node().t("value")))


def _smooth_resize(mode: str) -> Any:
    """Antialiased, as timm resamples positions. torch's cubic is then Pillow's, with a = -0.5."""

    def write(g: Any, x: Any, size: Any, *others: Any) -> Any:
        absent = g.op("prim::Constant")
        absent.setType(torch._C.OptionalType.ofTensor())
        # Where the shape is constant, torch folds it without regard to Shape's `end`.
        leading = g.op("Gather", g.op("Shape", x), g.op("Constant", value_t=torch.tensor([0, 1])), axis_i=0)
        sizes = g.op("Concat", leading, g.op("Cast", size, to_i=onnx.TensorProto.INT64), axis_i=0)
        return g.op(
            "Resize",
            x,
            absent,
            absent,
            sizes,
            mode_s=mode,
            antialias_i=1,
            exclude_outside_i=1,
            cubic_coeff_a_f=-0.5,
        )

    return write
