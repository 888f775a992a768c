"""A training step and a prediction, against Detectron2 and torchvision with the same weights and settings.

Each model is on a ResNet-50 FPN, with the random weights of one of the tests' recordings. The three
take turns; each ratio is the faster peer's time over ours within one round. Detectron2 is built for the CPU
only, so on another device torchvision is the one peer.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from tests.support.networks import scene
from tests.support.one_stage import torchvision_detector
from tests.support.peers import python_of
from tests.support.recordings import Recording, probe
from weightport.detector.agreement import agreement
from weightport.detector.devices import choose_device
from weightport.detector.freezing import freeze
from weightport.detector.masks import paste_masks
from weightport.detector.network import Detector
from weightport.detector.preprocessing import resize
from weightport.detector.structures import Detections, LossOptions, Target
from weightport.detector.training import Trainable
from weightport.reading.opening import open_checkpoint
from weightport.training.precision import autocast, choose_precision
from weightport.writing.saving import save_checkpoint


class Model(NamedTuple):
    """`recording` may also name one of torchvision's models."""

    recording: str
    heads: tuple[str, ...]
    goals: dict[str, float]
    in_torchvision: bool = True
    in_detectron2: bool = True


GOALS, AS_FAST = {"train": 1.3, "predict": 1.15}, {"train": 1, "predict": 1}
MODELS = {
    "Faster R-CNN": Model("detectron2-mask-fpn", ("box",), GOALS),
    "Mask R-CNN": Model("detectron2-mask-fpn", ("box", "mask"), GOALS),
    "Cascade R-CNN": Model("detectron2-cascade-mask", ("box",), AS_FAST, in_torchvision=False),
    "Cascade Mask R-CNN": Model("detectron2-cascade-mask", ("box", "mask"), AS_FAST, in_torchvision=False),
    # The two clip boxes at different times, so each is held against weights of its own.
    "RetinaNet": Model("detectron2-retinanet", ("dense",), AS_FAST, in_torchvision=False),
    "torchvision's RetinaNet": Model("retinanet_resnet50_fpn", ("dense",), AS_FAST, in_detectron2=False),
    "torchvision's FCOS": Model("fcos_resnet50_fpn", ("dense",), AS_FAST, in_detectron2=False),
}
IMAGES, OBJECTS, ROIS = 2, 8, 512
# A GPU needs full-sized images to be busy, and several rounds to choose its kernels and fill its memory pool.
DEFAULTS = {
    "cpu": {"warm_up": 1, "rounds": 3, "train_size": 320, "predict_size": 480},
    "gpu": {"warm_up": 10, "rounds": 30, "train_size": 800, "predict_size": 800},
}
RATE = 1e-9  # the step is taken, and the weights stay comparable


class InThisProcess:
    def __init__(self, model, work, device):
        self.model, self.work, self.device = model.to(device), work, device
        learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.SGD(learning, RATE, momentum=0.9, weight_decay=1e-4)
        self.precision = choose_precision(device)[0]

    def run(self, job):
        if self.model.training != (job == "train"):
            self.model.train(job == "train")
        wall, cpu = time.perf_counter(), time.process_time()
        if job == "train":
            self.optimizer.zero_grad()
            with autocast(self.precision, self.device):
                loss = self.loss([image.to(self.device) for image in self.work["images"]])
            loss.backward()
            self.optimizer.step()
        else:
            with torch.no_grad():
                self.found = self.predict(self.work["photo"].to(self.device))
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        elif self.device.type == "mps":
            torch.mps.synchronize()
        return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


class Weightport(InThisProcess):
    def __init__(self, checkpoint, work, device):
        detector = Detector(checkpoint, fast=True)
        freeze(detector)
        super().__init__(Trainable(detector, LossOptions(rois_per_image=ROIS)), work, device)

    def loss(self, images):
        targets = [Target(**truth).to(self.device) for truth in self.work["truth"]]
        return sum(term.mean for term in self.model(images, targets, range(IMAGES)).values())

    def predict(self, photo):
        found = self.model.detector.detect([photo], "native")[0].cpu()
        if found.mask_probabilities is not None:
            paste_masks(found, self.model.detector.conventions)
        return found


class Torchvision(InThisProcess):
    def __init__(self, checkpoint, work, device, folder):
        _, script = save_checkpoint(checkpoint, "torchvision-pth", folder / "torchvision.pth").outputs
        model = runpy.run_path(str(script))["build_model"]()
        model.transform.resize = lambda image, target: (image, target)
        self.first_label = int(hasattr(model, "rpn"))  # a one-stage head has no background
        if self.first_label:
            model.rpn._post_nms_top_n["training"] = LossOptions().proposals_after_nms
        super().__init__(model, work, device)

    def loss(self, images):
        truth = [{**truth, "labels": truth["classes"] + self.first_label} for truth in self.work["truth"]]
        truth = [{name: values.to(self.device) for name, values in one.items()} for one in truth]
        return sum(self.model([image / 255 for image in images], truth).values())

    def predict(self, photo):
        found = {name: values.cpu() for name, values in self.model([photo / 255])[0].items()}
        return Detections(
            found["boxes"], found["scores"], found["labels"] - self.first_label, photo.shape[1:]
        )


class Detectron2(subprocess.Popen):
    def __init__(self, checkpoint, work, folder):
        weights, config = save_checkpoint(checkpoint, "detectron2-pkl", folder / "detectron2.pkl").outputs
        torch.save(work, folder / "work.pt")
        self.folder, self.size = folder, work["photo"].shape[1:]
        script = Path(__file__).parent / "peers" / "detectron2_speed.py"
        command = [python_of("detectron2"), script, config, weights, folder / "work.pt", folder / "found.pt"]
        with (folder / "log").open("w") as log:
            super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)

    def run(self, job):
        print(job, file=self.stdin, flush=True)
        answer = self.stdout.readline()
        if not answer:
            sys.exit(f"Detectron2 failed:\n{(self.folder / 'log').read_text()[-3000:]}")
        return json.loads(answer)

    @property
    def found(self):
        return Detections(*torch.load(self.folder / "found.pt"), self.size)


def make_work(arguments):
    train_size, photo_size = (
        (side, side * 4 // 3) for side in (arguments.train_size, arguments.predict_size)
    )
    images, targets = zip(*(scene(seed, train_size, OBJECTS) for seed in range(IMAGES)), strict=True)
    return {
        "images": images,
        "truth": [{"boxes": t.boxes, "classes": t.classes, "masks": t.masks} for t in targets],
        "photo": resize(probe(), photo_size, "bilinear").round().byte(),
        "threads": torch.get_num_threads(),
        "rois": ROIS,
        "rate": RATE,
    }


def compare(name, job, runners, arguments):
    """Prints one row, and returns whether it reaches its goal."""
    rounds = [
        {who: runner.run(job)[arguments.clock] for who, runner in runners.items()}
        for _ in range(arguments.warm_up + arguments.rounds)
    ][arguments.warm_up :]
    medians = {who: statistics.median(times[who] for times in rounds) for who in runners}
    peers = [who for who in runners if who != "weightport"]
    ratios = [times[min(peers, key=medians.get)] / times["weightport"] for times in rounds]
    ratio, goal = statistics.median(ratios), MODELS[name].goals[job]
    seconds = ", ".join(f"{who} {median:.3g} s" for who, median in medians.items())
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{name} {job}: {ratio:.2f}x ({spread}; goal {goal}x); {seconds}", flush=True)
    is_same = True
    for who in peers if job == "predict" else ():
        same = agreement([runners["weightport"].found], [runners[who].found])
        print(
            f"  best detections, ours and {who}'s: {same.matched} of {same.total} have a twin, "
            f"within {same.max_box_shift:.4f} px and {same.max_score_change:.1e} in score"
        )
        is_same &= same.share == 1 and same.max_box_shift <= 0.1 and same.max_score_change <= 1e-3
    return ratio >= goal and is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--train-size", type=int, help="the short side")
    parser.add_argument("--predict-size", type=int, help="the short side")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine")
    parser.add_argument("--jobs", nargs="+", choices=list(GOALS), default=list(GOALS))
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    device = choose_device(parser.parse_args().device)
    parser.set_defaults(**DEFAULTS["cpu" if device.type == "cpu" else "gpu"])
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # it would round away the agreement that is checked
    work, reached = make_work(arguments), []
    print(
        f"{device}, training in {choose_precision(device)[0]}, "
        f"{work['threads']} thread(s), {arguments.clock} time, {arguments.rounds} rounds"
    )
    for name in arguments.models:
        recording, heads, _, in_torchvision, in_detectron2 = MODELS[name]
        if not in_torchvision and device.type != "cpu":
            continue
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            whole = (
                Recording(recording).checkpoint(folder)
                if in_detectron2
                else open_checkpoint(torchvision_detector(recording, "resnet50").state_dict()).checkpoint
            )
            # Pooling as torchvision does it, which Detectron2 can do too.
            settings = {"pooling": "unaligned", "pooling_samples": 2, "max_detections": 100}
            checkpoint = whole.only("backbone", "fpn", "rpn", *heads)
            checkpoint = replace(checkpoint, conventions=whole.conventions.updated(settings, "flag"))
            runners = {"weightport": Weightport(checkpoint, work, device)}
            if in_torchvision:
                runners["torchvision"] = Torchvision(checkpoint, work, device, folder)
            if device.type == "cpu" and in_detectron2:
                runners["Detectron2"] = stack.enter_context(Detectron2(checkpoint, work, folder))
            reached += [compare(name, job, runners, arguments) for job in arguments.jobs]
    sys.exit(0 if all(reached) else 1)


if __name__ == "__main__":
    main()
