"""How often verify names a planted fault, and whether it stays quiet on healthy files.

python -m benchmarks.diagnosis faults|healthy [--models ...] [--formats ...] [--only WORD ...]
"""

import argparse
import os
import tempfile
from collections import defaultdict
from pathlib import Path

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


def fault_matrix(options):
    scores = defaultdict(list)
    faults = [fault for fault in FAULTS if any(word in fault.name for word in options.only)]
    for format in options.formats or FORMATS:
        for model in options.models:
            with tempfile.TemporaryDirectory() as folder:
                if not (outputs := converted(model, format, folder)):
                    continue
                healthy = Healthy(MODELS[model], outputs)
                for fault in faults:
                    try:
                        *score, result = try_fault(fault, healthy, MODELS[model], options.images)
                    except NotApplicable:
                        continue
                    scores[fault.name].append(score)
                    said = [(found.rule, found.severity) for found in alarms(result)]
                    print(model, format, fault.name, *map(int, score), said, sep=" | ", flush=True)
    scores["**all**"] = [score for cases in scores.values() for score in cases]
    print(
        "\n| Fault | Cases | Named from the file alone | Named, with `--against` if need be | Magnitude check |"
    )
    print("|---|--:|--:|--:|--:|")
    for name, cases in scores.items():
        print("", name, len(cases), *map(sum, zip(*cases, strict=True)), "", sep=" | ")


def healthy_sweep(options):
    image_sets = {"photos": PHOTOS, "BCCD": DATA / "bccd" / "JPEGImages", "built-in": None}
    formats = options.formats or (*FORMATS, *FURTHER_FORMATS)
    variants = [(f, False) for f in formats] + [(f, True) for f in formats if f in FOLDING_FORMATS]
    runs = raised = 0
    for format, fold in variants:
        for model in options.models:
            with tempfile.TemporaryDirectory() as folder:
                if not (outputs := converted(model, format, folder, fold_input=fold)):
                    continue
                for name, calib in image_sets.items():
                    against = MODELS[model] if name == "photos" else None
                    result = weightport.verify(
                        outputs[0], calib=calib, images=options.images, against=against
                    )
                    said = [(found.rule, found.severity, found.message) for found in alarms(result)]
                    runs, raised = runs + 1, raised + bool(said)
                    print(model, format + " --fold-input" * fold, name, said, sep=" | ", flush=True)
    print(f"\n{raised} of {runs} runs on healthy files gave an error or a warning.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("faults", "healthy"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--formats", nargs="+")
    parser.add_argument("--only", nargs="+", default=[""], help="the faults with one of these words")
    parser.add_argument("--images", type=int, default=2, help="few, to be quick; that makes it harder")
    options = parser.parse_args()
    (fault_matrix if options.what == "faults" else healthy_sweep)(options)


if __name__ == "__main__":
    main()
