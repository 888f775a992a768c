"""How often verify names a planted fault, and whether it stays quiet on healthy files.

python -m benchmarks.diagnosis faults|healthy [--models ...] [--formats ...] [--log FILE]
"""

import argparse
import os
import tempfile
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

import weightport
from benchmarks.faults import FAULTS, Copy, Healthy, NotApplicable

DATA = Path(os.environ.get("WEIGHTPORT_SHARED", Path(__file__).parents[2] / "shared")) / "data"
PHOTOS = DATA / "calib" / "images"
MODELS = {
    "r18": "hf://timm/resnet18.a1_in1k",
    "r50": "hf://timm/resnet50.a1_in1k",
    "detr": "hf://facebook/detr-resnet-50",
}
FORMATS = (
    *("detectron-pkl", "detectron2-pkl", "torchvision-pth", "timm-safetensors"),
    *("transformers-safetensors", "mmdet-pth", "tensorpack-npz", "safetensors"),
)
FURTHER_FORMATS = ("keras-h5", "mxnet-params", "onnx")
FOLDING_FORMATS = ("detectron-pkl", "detectron2-pkl")
ORDINARY_RMS = (0.01, 100)  # of res5, for the plain magnitude check


def converted(model, format, folder, **options):
    """The outputs of convert, or None if the layout cannot hold this network."""
    suffix = format.rpartition("-")[2]
    try:
        output = Path(folder) / f"healthy.{suffix}"
        return weightport.convert(MODELS[model], format, output, only="backbone", **options).outputs
    except weightport.WeightportError as error:
        print(f"{model} {format}: not written: {error.message}", flush=True)
        return None


def alarms(result):
    return [finding for finding in result.findings if finding.severity != "note"]


def names_it(result, fault):
    """It is the only cause given."""
    found = alarms(result)
    if len(found) != 1:
        return False
    if found[0].rule == "differs-from-source":
        return bool(fault.reason) and fault.reason in found[0].message
    return found[0].rule == fault.rule


def try_fault(fault, healthy, source, images):
    """(named from the file alone, named at all, noticed by a magnitude check, the last result)"""
    copy = Copy(healthy)
    fault.plant(copy)
    with tempfile.TemporaryDirectory() as folder:
        path = copy.save(folder)
        result = weightport.verify(path, calib=PHOTOS, images=images)
        alone = names_it(result, fault)
        rms = next(stage.rms for stage in result.stages if stage.name == "res5")
        if not alone:
            result = weightport.verify(path, calib=PHOTOS, images=images, against=source)
    return alone, names_it(result, fault), not ORDINARY_RMS[0] < rms < ORDINARY_RMS[1], result


class Log:
    """A line for each finished case, so that a long run can be stopped and taken up again."""

    def __init__(self, path):
        self.path = path
        lines = path.read_text().splitlines() if path and path.exists() else []
        self.rows = {tuple(cells[:3]): cells[3:] for cells in (line.split(" | ") for line in lines)}

    def add(self, case, *cells):
        self.rows[case] = [str(cell) for cell in cells]
        line = " | ".join([*case, *self.rows[case]])
        print(line, flush=True)
        if self.path:
            with self.path.open("a") as file:
                print(line, file=file)


def fault_matrix(options, log):
    wanted = [fault for fault in FAULTS if any(word in fault.name for word in options.only)]
    for format, model in product(options.formats or FORMATS, options.models):
        faults = [fault for fault in wanted if (model, format, fault.name) not in log.rows]
        with tempfile.TemporaryDirectory() as folder:
            if not faults or not (outputs := converted(model, format, folder)):
                continue
            healthy = Healthy(MODELS[model], outputs)
            for fault in faults:
                with suppress(NotApplicable):
                    *score, result = try_fault(fault, healthy, MODELS[model], options.images)
                    log.add((model, format, fault.name), *map(int, score), [f.rule for f in alarms(result)])
    print_matrix(log)


def print_matrix(log):
    print("\n| Fault | Cases | Named from the file alone | Or with `--against` | Magnitude check |")
    print("|---|--:|--:|--:|--:|")
    for name in [*(fault.name for fault in FAULTS), "all"]:
        scores = [list(map(int, cells[:3])) for case, cells in log.rows.items() if name in (case[2], "all")]
        if scores:
            print(f"| {name} | {len(scores)} | {' | '.join(map(str, np.sum(scores, axis=0)))} |")


def healthy_sweep(options, log):
    image_sets = {"photos": PHOTOS, "BCCD": DATA / "bccd" / "JPEGImages", "built-in": None}
    formats = options.formats or (*FORMATS, *FURTHER_FORMATS)
    variants = [(f, False) for f in formats] + [(f, True) for f in formats if f in FOLDING_FORMATS]
    for (format, fold), model in product(variants, options.models):
        label = format + " --fold-input" * fold
        names = [name for name in image_sets if (model, label, name) not in log.rows]
        with tempfile.TemporaryDirectory() as folder:
            if not names or not (outputs := converted(model, format, folder, fold_input=fold)):
                continue
            for name in names:
                source = MODELS[model] if name == "photos" else None
                result = weightport.verify(
                    outputs[0], calib=image_sets[name], images=options.images, against=source
                )
                log.add((model, label, name), [(f.rule, f.message, *f.evidence) for f in alarms(result)])
    raised = sum(cells != ["[]"] for cells in log.rows.values())
    print(f"\n{raised} of {len(log.rows)} runs on healthy files gave an error or a warning.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("faults", "healthy"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--formats", nargs="+")
    parser.add_argument("--only", nargs="+", default=[""], help="the faults with one of these words")
    parser.add_argument("--images", type=int, default=2, help="few, to be quick; that makes it harder")
    parser.add_argument("--log", type=Path, help="keep results here, and skip the cases that it holds")
    options = parser.parse_args()
    (fault_matrix if options.what == "faults" else healthy_sweep)(options, Log(options.log))


if __name__ == "__main__":
    main()
