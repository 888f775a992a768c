"""Images a second in training and prediction, beside torchvision's same model in the same precision.

Falling short of the aim is reported, and is no failure. Finding other objects than torchvision is one.
"""

import statistics
from contextlib import ExitStack
from functools import partial

from benchmarks import detector_speed, device_waits
from weightport.training.precision import choose_precision

MODELS = ("Faster R-CNN", "Mask R-CNN", "Swin-T", "DINOv2-S", "torchvision's RetinaNet")
_SMALL = {"warm_up": 0, "rounds": 1, "train_size": 48, "predict_size": 48, "images": 1}


def cases(setup):
    return {name: partial(_timed, setup, name) for name in MODELS[: 1 if setup.small else None]}


def _timed(setup, name, folder):
    device = setup.device
    sizes = _SMALL if device.type == "cpu" else detector_speed.DEFAULTS["gpu"] | {"warm_up": 5, "rounds": 15}
    precision, rois = ("float32", 8) if device.type == "cpu" else (choose_precision(device)[0], 512)
    work = detector_speed.make_work(
        sizes["train_size"], sizes["predict_size"], sizes["images"], rois, precision
    )
    lines, figures = [], {}
    with ExitStack() as stack:
        runners = detector_speed.runners_of(name, work, device, stack)
        for job, images, number_type in (("train", sizes["images"], precision), ("predict", 1, "float32")):
            seconds, ratios = detector_speed.timed(job, runners, sizes["warm_up"], sizes["rounds"])
            rates, ratio = (
                {who: images / median for who, median in seconds.items()},
                statistics.median(ratios),
            )
            figures[job] = {"images_per_second": rates, "ratio": ratio, "precision": number_type}
            lines.append(
                f"{job} in {number_type}: {rates['weightport']:.1f} images a second to torchvision's "
                f"{rates['torchvision']:.1f}, {ratio:.2f}x (aim {detector_speed.ON_A_GPU[job]}x)"
            )
        for line, is_same in detector_speed.agreements(runners):
            assert is_same, "; ".join([*lines, line])
        for job, counts in device_waits.count(runners, device).items() if device.type == "cuda" else ():
            figures[job]["counts"] = {who: own._asdict() for who, own in counts.items()}
            lines.append(f"{job}: {device_waits.described(counts)[0]}")
    return {"detail": "; ".join(lines), **figures}
