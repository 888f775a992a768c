"""A detector's ONNX files against its checkpoint: AP on a split, and speed in onnxruntime.

python -m benchmarks.onnx_precision RUN DATA [FORM...]
"""

import argparse
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime

import weightport
from weightport.datasets.loading import evaluation_data

FORMS = {
    "float32": {},
    "plain-resize": {"plain_resize": True},
    "float16": {"precision": "float16"},
    "int8": {"precision": "int8"},
}
CALIBRATING, TIMED = 48, 12


def spread(data, split, count):
    images = evaluation_data(data, split).dataset.images
    return images[:: max(len(images) // count, 1)][:count]


def seconds_per_image(files, images):
    """CPU time on one thread, in turns, so that other work on the machine weighs on all alike."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {name: onnxruntime.InferenceSession(path, options) for name, path in files.items()}
    seconds = {name: [] for name in files}
    for image in images:
        pixels = np.asarray(image.open(), np.float32).transpose(2, 0, 1)[None].copy()
        for name, session in sessions.items():
            began = time.process_time()
            session.run(None, {"image": pixels})
            seconds[name].append(time.process_time() - began)
    return {name: float(np.median(values)) for name, values in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("forms", nargs="*", help=f"any of {', '.join(FORMS)}; by default all")
    parser.add_argument("--split", default="val")
    arguments = parser.parse_args()

    with TemporaryDirectory() as name:
        folder = Path(name)
        (calib := folder / "calib").mkdir()
        for image in spread(arguments.data, "train", CALIBRATING):
            shutil.copy(image.path, calib)

        def ap(source):
            where = {"split": arguments.split, "output": folder / "scores", "force": True, "device": "cpu"}
            return weightport.evaluate(source, arguments.data, **where).metrics["box"]["AP"]

        print(f"checkpoint: box AP {(whole := ap(arguments.run)):.2f}", flush=True)
        files = {form: folder / f"{form}.onnx" for form in ("float32", *(arguments.forms or FORMS))}
        for form, path in files.items():
            reduction = weightport.convert(arguments.run, "onnx", path, calib=calib, **FORMS[form]).reduction
            agreement = f", {reduction['agreement']:.1%} of detections agree" if reduction else ""
            own, size = ap(path), path.stat().st_size / 1e6
            print(f"{form}: box AP {own:.2f} ({own - whole:+.3f}), {size:.0f} MB{agreement}", flush=True)
        seconds = seconds_per_image(files, spread(arguments.data, arguments.split, TIMED))
        for form, own in seconds.items():
            print(f"{form}: {1000 * own:.0f} ms an image, {seconds['float32'] / own:.2f}x float32's speed")


if __name__ == "__main__":
    main()
