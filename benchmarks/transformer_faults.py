"""Whether verify names the faults of a ViT's or a Swin's port, and stays quiet on healthy files.

    python -m benchmarks.transformer_faults faults|healthy [--models ...] [--trained CKPT ...] [--log FILE]

Faults are planted in the arrays and the config of a file in timm's layout, as a stranger's script would.
"""

import argparse
import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file

import weightport
from benchmarks.diagnosis import DATA, PHOTOS, Log, alarms

MODELS = {
    "dinov2": "hf://facebook/dinov2-small",
    "swin": "hf://microsoft/swin-tiny-patch4-window7-224",
    "vit": "hf://google/vit-base-patch16-224",
    "registers": "hf://facebook/dinov2-with-registers-small",
}
FORMATS = (
    *("timm-safetensors", "transformers-safetensors", "transformers-v5-pth", "torchvision-pth", "mmdet-pth"),
    *("detectron2-pkl", "dinov2-pth", "deit-pth", "swin-pth", "safetensors"),
)


class Port(NamedTuple):
    arrays: dict
    config: dict

    def keys(self, *endings):
        return [key for key in self.arrays if key.endswith(endings)]

    def edit(self, endings, change):
        """Returns whether the network has any such tensor."""
        for key in (keys := self.keys(*endings)):
            self.arrays[key] = np.ascontiguousarray(change(self.arrays[key], key), np.float32)
        return bool(keys)

    def heads(self, key):
        table = self.arrays.get(key.partition("qkv")[0] + "relative_position_bias_table")
        return self.config["model_args"]["num_heads"] if table is None else table.shape[1]


def _thirds(*order):
    return lambda port: port.edit(
        ("qkv.weight", "qkv.bias"), lambda t, _: np.concatenate([np.split(t, 3)[i] for i in order])
    )


def _interleaved(port):
    def by_head(rows, key):
        heads = [np.split(third, port.heads(key)) for third in np.split(rows, 3)]
        return np.concatenate([piece for head in zip(*heads, strict=True) for piece in head])

    return port.edit(("qkv.weight", "qkv.bias"), by_head)


def _q_transposed(port):
    return port.edit(("qkv.weight",), lambda t, _: np.concatenate([t[: t.shape[1]].T, t[t.shape[1] :]]))


def _fresh_block(port):
    block, rng = port.keys("attn.qkv.weight")[5].removesuffix("attn.qkv.weight"), np.random.default_rng(0)
    for key in (key for key in port.arrays if key.startswith(block)):
        values, is_scale = port.arrays[key], key.endswith(("norm1.weight", "norm2.weight", "gamma"))
        fresh = rng.normal(0, 0.02, values.shape) if values.ndim > 1 else np.full(values.shape, is_scale)
        port.arrays[key] = fresh.astype(np.float32)
    return True


_POSITIONS = ("pos_embed", "relative_position_bias_table")


def _grid_transposed(table, _):
    rows = table.reshape(-1, table.shape[-1]).copy()
    side = math.isqrt(len(rows))
    rows[-(side**2) :] = rows[-(side**2) :].reshape(side, side, -1).swapaxes(0, 1).reshape(side**2, -1)
    return rows.reshape(table.shape)


def _merging(change):
    endings = ("downsample.norm.weight", "downsample.norm.bias", "reduction.weight")
    return lambda port: port.edit(
        endings, lambda t, _: change(t.reshape(*t.shape[:-1], 4, -1)).reshape(t.shape)
    )


def _heads(factor):
    def plant(port):
        heads = port.config["model_args"]["num_heads"]
        port.config["model_args"]["num_heads"] = isinstance(heads, int) and int(heads * factor)
        return isinstance(heads, int)

    return plant


def _no_layer_scale(port):
    port.config["model_args"]["init_values"] = 0
    return bool([port.arrays.pop(key) for key in port.keys("gamma")])


def _raw_input(port):
    port.config["pretrained_cfg"] |= {"mean": [0, 0, 0], "std": [1 / 255] * 3}
    return True


class Fault(NamedTuple):
    """`words` must be in the one finding, of `rule`. In the `hidden` models it is known not to show."""

    name: str
    plant: Callable[[Port], bool]
    rule: str
    words: str
    hidden: tuple[str, ...] = ()


FAULTS = [
    Fault("k and v swapped", _thirds(0, 2, 1), "attention-layout", "k and v are swapped"),
    Fault("q and v swapped", _thirds(2, 1, 0), "attention-layout", "q and v are swapped"),
    Fault("q and k swapped", _thirds(1, 0, 2), "scrambled-features", "q and k are swapped", hidden=("swin",)),
    Fault("qkv interleaved by head", _interleaved, "attention-layout", "head by head"),
    Fault("q transposed", _q_transposed, "attention-layout", "q is transposed"),
    Fault(
        "every projection transposed",
        lambda port: port.edit(("attn.proj.weight",), lambda t, _: t.T),
        "attention-layout",
        "is transposed",
    ),
    Fault(
        "one projection transposed",
        lambda port: port.edit((port.keys("attn.proj.weight")[5],), lambda t, _: t.T),
        "attention-layout",
        "is transposed",
    ),
    Fault("one fresh block", _fresh_block, "untrained-weights", "random noise"),
    Fault(
        "positions never loaded",
        lambda port: port.edit(_POSITIONS, lambda t, _: np.random.default_rng(0).normal(0, 0.02, t.shape)),
        "lost-positions",
        "never loaded",
    ),
    Fault(
        "positions reshaped from (width, tokens)",
        lambda port: port.edit(_POSITIONS[:1], lambda t, _: t[0].T.reshape(t.shape)),
        "lost-positions",
        "reshaped",
    ),
    Fault(
        "position grid transposed",
        lambda port: port.edit(_POSITIONS, _grid_transposed),
        "scrambled-features",
        "rows and columns",
    ),
    Fault(
        "merging in unfold order",
        _merging(lambda t: t[..., [0, 2, 1, 3], :].swapaxes(-1, -2)),
        "merging-order",
        "order",
    ),
    Fault(
        "two merged pixels exchanged",
        _merging(lambda t: t[..., [0, 2, 1, 3], :]),
        "scrambled-features",
        "row by row",
    ),
    Fault("half the heads", _heads(0.5), "attention-heads", "heads"),
    Fault("twice the heads", _heads(2), "attention-heads", "heads"),
    Fault("layer scale dropped", _no_layer_scale, "scrambled-features", "layer scales were dropped"),
    Fault("input from 0 to 255", _raw_input, "input-scale", "too large"),
]


def names_it(result, fault):
    """It is the only cause given."""
    found = alarms(result)
    is_sure = len(found) == 1 and "or else" not in found[0].message
    return is_sure and found[0].rule == fault.rule and fault.words in found[0].message


def port_of(model, folder):
    """Without weightport's record, which would overrule the config."""
    weights, config = weightport.convert(model, "timm-safetensors", folder / "model.safetensors").outputs
    return Port(
        load_file(weights), {k: v for k, v in json.loads(config.read_text()).items() if k != "weightport"}
    )


def planted(healthy, fault, folder):
    """The faulty file, or None if this network cannot have the fault."""
    port = Port(dict(healthy.arrays), json.loads(json.dumps(healthy.config)))
    if not fault.plant(port):
        return None
    save_file(port.arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(port.config))
    return folder / "model.safetensors"


def fault_matrix(options, log):
    for model in options.models:
        with tempfile.TemporaryDirectory() as scratch:
            healthy = port_of(MODELS[model], folder := Path(scratch))
            for fault in (fault for fault in FAULTS if (model, "timm", fault.name) not in log.rows):
                if path := planted(healthy, fault, folder):
                    result = weightport.verify(path, calib=PHOTOS, images=options.images)
                    told = [(found.rule, found.message) for found in alarms(result)]
                    log.add(
                        (model, "timm", fault.name),
                        int(model not in fault.hidden),
                        int(names_it(result, fault)),
                        told,
                    )
    for model in options.models:
        scores = [int(cells[1]) for case, cells in log.rows.items() if case[0] == model and cells[0] == "1"]
        print(f"{model}: the right cause, and no other, in {sum(scores)} of {len(scores)} visible faults")


def healthy_sweep(options, log):
    """Each layout is run on one set of images, in turn."""
    image_sets = [("photos", PHOTOS), ("BCCD", DATA / "bccd" / "JPEGImages"), ("built-in", None)]

    def judge(name, format, path, images):
        if (name, format, images[0]) not in log.rows:
            result = weightport.verify(path, calib=images[1], images=options.images)
            log.add(
                (name, format, images[0]), len(alarms(result)), [found.message for found in alarms(result)]
            )

    for model in options.models:
        for number, format in enumerate(FORMATS):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    output = Path(folder, f"healthy.{format.rpartition('-')[2]}")
                    weightport.convert(MODELS[model], format, output)
                except weightport.WeightportError as error:
                    print(f"{model} {format}: not written: {error.message}", flush=True)
                    continue
                judge(model, format, output, image_sets[number % 3])
    for path in options.trained:
        for images in image_sets:
            judge(path, "trained", path, images)
    print(f"Alarms on {sum(cells[0] != '0' for cells in log.rows.values())} of {len(log.rows)} healthy cases")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["faults", "healthy"])
    parser.add_argument("--models", nargs="*", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--trained", nargs="*", default=[], help="Weights that finetune wrote.")
    parser.add_argument("--images", type=int, default=2)
    parser.add_argument("--log", type=Path, help="Finished cases are kept here, and not run again.")
    options = parser.parse_args()
    (fault_matrix if options.job == "faults" else healthy_sweep)(options, Log(options.log))


if __name__ == "__main__":
    main()
