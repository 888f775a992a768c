"""Whether `verify --against` tells a fine-tuned file from a damaged copy, and from a damaged fine-tuned file.

    python -m benchmarks.descendants RUN SOURCE [RUN SOURCE ...]

Only the weights are compared, as the verdict needs no more.
"""

import sys
from dataclasses import replace

import numpy as np

from weightport.diagnosis.against.descent import descent
from weightport.diagnosis.against.search import explain
from weightport.diagnosis.against.transformers import in_one_form
from weightport.model.modules import Affine
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint


def layers_of(body):
    return [name for name in body.modules if body.architecture.slots[name].kind in ("conv", "linear")]


def changed(body, names, change):
    modules = {name: body.modules[name] for name in names}
    return body.with_modules(
        {n: replace(m, weight=Tensor.of(change(m.weight.load()).astype("f4"))) for n, m in modules.items()}
    )


def quantised(weight, levels):
    step = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True).clip(1e-30) / levels
    return np.round(weight / step) * step


def damaged_copies(source):
    rng, layers = np.random.default_rng(0), layers_of(source)
    for name, change in {
        "noise of 1%": lambda w: w + 0.01 * w.std() * rng.standard_normal(w.shape),
        "each value off by 5%": lambda w: w * (1 + 0.05 * rng.standard_normal(w.shape)),
        "int8": lambda w: quantised(w, 127),
        "int4": lambda w: quantised(w, 7),
        "30% pruned": lambda w: w * (np.abs(w) > np.quantile(np.abs(w), 0.3)),
        "truncated to 3 decimals": lambda w: np.trunc(w * 1000) / 1000,
        "redrawn": lambda w: w.std() * rng.standard_normal(w.shape),
    }.items():
        yield name, changed(source, layers, change)


def damaged_descendants(tuned):
    """Each with the layer that should be named."""
    rng, layers = np.random.default_rng(0), layers_of(tuned)
    late = next(
        name for name in layers[len(layers) * 2 // 3 :] if len(set(tuned.modules[name].weight.shape[:2])) == 1
    )
    yield "a layer transposed", changed(tuned, [late], lambda w: w.swapaxes(0, 1)), late
    yield "a layer redrawn", changed(tuned, [late], lambda w: w.std() * rng.standard_normal(w.shape)), late
    yield "a layer ten times as large", changed(tuned, [late], lambda w: w * 10), late
    if tuned.architecture.norm == "batch":
        norm = tuned.modules[f"{late}.norm"]
        yield "height and width swapped", changed(tuned, [late], lambda w: w.swapaxes(2, 3)), late
        yield "statistics dropped", tuned.with_modules({f"{late}.norm": Affine(norm.weight, norm.bias)}), late
        swapped = replace(norm, weight=norm.bias, bias=norm.weight)
        yield "weight and bias swapped", tuned.with_modules({f"{late}.norm": swapped}), late
    else:
        qkv = [name for name in layers if name.endswith("qkv")][-2]
        yield (
            "q and k swapped",
            changed(tuned, [qkv], lambda w: np.concatenate(np.split(w, 3)[1::-1] + np.split(w, 3)[2:])),
            qkv,
        )


def verdicts(run, origin):
    """What was judged, whether the verdict is right, and the verdict."""
    tuned, source = (open_checkpoint(path).checkpoint.only("backbone") for path in (run, origin))

    def judged(body):
        pair = in_one_form(body, source)
        return descent(*pair, explain(*pair))

    found = judged(tuned)
    yield "the run", bool(found and not found.damaged), found and found.damaged
    for name, copy in damaged_copies(source):
        found = judged(copy)
        yield f"the source, {name}", found is None or bool(found.damaged), found and list(found.damaged)[:1]
    for name, body, layer in damaged_descendants(tuned):
        found = judged(body)
        yield f"the run, {name}", bool(found and list(found.damaged) == [layer]), found and found.damaged


if __name__ == "__main__":
    for run, origin in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        print(f"{run} against {origin}")
        for name, is_right, verdict in verdicts(run, origin):
            print(f"  {'right' if is_right else 'WRONG'}  {name}  {verdict or ''}", flush=True)
