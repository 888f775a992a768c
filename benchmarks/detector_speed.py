"""A training step and a prediction, against Detectron2 and torchvision with the same weights and settings.

Most models are on a ResNet-50 FPN, with the random weights of one of the tests' recordings. Swin-T and
DINOv2-S are held against the same body from transformers, wired into torchvision's R-CNN. The sides take
turns; each ratio is the faster peer's time over ours within one round. Detectron2 is built for the CPU only,
so on another device torchvision is the one peer.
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
from weightport.detector.new_heads import with_heads
from weightport.detector.preprocessing import resize
from weightport.detector.structures import Detections, LossOptions, Target, sent
from weightport.detector.tf32 import full_precision
from weightport.detector.training import Trainable
from weightport.reading.opening import open_checkpoint
from weightport.training.precision import PRECISIONS, autocast, choose_precision
from weightport.writing.saving import save_checkpoint


class Model(NamedTuple):
    """`recording` may also name one of torchvision's models, or one of `BODIES`."""

    recording: str
    heads: tuple[str, ...]
    goals: dict[str, float]
    in_torchvision: bool = True
    in_detectron2: bool = True


GOALS, AS_FAST = {"train": 2, "predict": 1.6}, {"train": 1, "predict": 1}
OF_TRANSFORMERS, ON_A_GPU = {"train": 1.4, "predict": 1.4}, {"train": 1.5, "predict": 1.5}
# transformers' class, and what its config needs beside the defaults.
BODIES = {
    "swin": ("SwinBackbone", {"out_indices": [1, 2, 3, 4]}),
    "dinov2": ("Dinov2Model", {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}),
}
MODELS = {
    "Faster R-CNN": Model("detectron2-mask-fpn", ("box",), GOALS),
    "Mask R-CNN": Model("detectron2-mask-fpn", ("box", "mask"), GOALS),
    "Swin-T": Model("swin", ("box",), OF_TRANSFORMERS, in_detectron2=False),
    "DINOv2-S": Model("dinov2", ("box",), OF_TRANSFORMERS, in_detectron2=False),
    "Cascade R-CNN": Model("detectron2-cascade-mask", ("box",), AS_FAST, in_torchvision=False),
    "Cascade Mask R-CNN": Model("detectron2-cascade-mask", ("box", "mask"), AS_FAST, in_torchvision=False),
    # The two clip boxes at different times, so each is held against weights of its own.
    "RetinaNet": Model("detectron2-retinanet", ("dense",), AS_FAST, in_torchvision=False),
    "torchvision's RetinaNet": Model("retinanet_resnet50_fpn", ("dense",), AS_FAST, in_detectron2=False),
    "torchvision's FCOS": Model("fcos_resnet50_fpn", ("dense",), AS_FAST, in_detectron2=False),
}
OBJECTS = 8
# A GPU needs full-sized images to be busy, and several rounds to choose its kernels and fill its memory pool.
DEFAULTS = {
    "cpu": {"warm_up": 1, "rounds": 3, "train_size": 320, "predict_size": 480, "images": 2},
    "gpu": {"warm_up": 10, "rounds": 30, "train_size": 800, "predict_size": 800, "images": 4},
}
RATE = 1e-9  # the step is taken, and the weights stay comparable


class InThisProcess:
    """Both sides get a fused optimizer, pinned batches, and float32 without TF32."""

    found = None  # unless its weights are ours

    def __init__(self, model, work, device):
        self.model, self.work, self.device = model, work, device
        self.send_to_device()

    def send_to_device(self):
        model, work = self.model.to(self.device), self.work
        learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.SGD(learning, RATE, momentum=0.9, weight_decay=1e-4, fused=True)
        held = (lambda tensor: tensor.pin_memory()) if learning[0].is_cuda else (lambda tensor: tensor)
        self.images = list(map(held, work["images"]))
        self.truth = [{name: held(values) for name, values in one.items()} for one in work["truth"]]

    def run(self, job):
        wall, cpu = time.perf_counter(), time.process_time()
        self.do(job)
        if self.device.type != "cpu":
            getattr(torch, self.device.type).synchronize()
        return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}

    @full_precision()
    def do(self, job):
        if self.model.training != (job == "train"):
            self.model.train(job == "train")
        if job == "predict":
            with torch.no_grad():
                self.found = self.predict(self.work["photo"])
            return
        self.optimizer.zero_grad()
        truth = [{name: sent(values, self.device) for name, values in one.items()} for one in self.truth]
        with autocast(self.work["precision"], self.device):
            loss = self.loss([sent(image, self.device) for image in self.images], truth)
        loss.backward()
        self.last_loss = loss.item()  # as every loop does, to notice a NaN
        self.optimizer.step()


class Weightport(InThisProcess):
    def __init__(self, checkpoint, work, device, frozen_stages=2):
        detector = Detector(checkpoint, fast=True)
        freeze(detector, stages=frozen_stages)
        super().__init__(Trainable(detector, LossOptions(rois_per_image=work["rois"])), work, device)

    def loss(self, images, truth):
        terms = self.model(images, [Target(**one) for one in truth], range(len(images)))
        return sum(term.mean for term in terms.values())

    def predict(self, photo):
        found = self.model.detector.detect([photo], "native")[0].cpu()
        if found.mask_probabilities is not None:
            paste_masks(found, self.model.detector.conventions)
        return found


class Torchvision(InThisProcess):
    def __init__(self, model, work, device, has_our_weights=True):
        model.transform.resize = lambda image, target: (image, target)
        self.first_label = int(hasattr(model, "rpn"))  # a one-stage head has no background
        self.has_our_weights = has_our_weights
        if self.first_label:
            model.rpn._post_nms_top_n["training"] = LossOptions().proposals_after_nms
            model.roi_heads.fg_bg_sampler.batch_size_per_image = work["rois"]
        super().__init__(model, work, device)

    def loss(self, images, truth):
        truth = [{**one, "labels": one["classes"] + self.first_label} for one in truth]
        return sum(self.model([image / 255 for image in images], truth).values())

    def predict(self, photo):
        found = {name: values.cpu() for name, values in self.model([photo.to(self.device) / 255])[0].items()}
        classes = found["labels"] - self.first_label
        return (
            Detections(found["boxes"], found["scores"], classes, photo.shape[1:])
            if self.has_our_weights
            else None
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


def make_work(train_side, predict_side, images=2, rois=512, precision="float32"):
    train_size, photo_size = ((side, side * 4 // 3) for side in (train_side, predict_side))
    images, targets = zip(*(scene(seed, train_size, OBJECTS) for seed in range(images)), strict=True)
    return {
        "images": images,
        "truth": [{"boxes": t.boxes, "classes": t.classes, "masks": t.masks} for t in targets],
        "photo": resize(probe(), photo_size, "bilinear").round().byte(),
        "threads": torch.get_num_threads(),
        "rois": rois,
        "precision": precision,
        "rate": RATE,
    }


def runners_of(name, work, device, stack, with_detectron2=False):
    """Ours and its peers, by name. They last as long as `stack`."""
    recording, heads, _, in_torchvision, in_detectron2 = MODELS[name]
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if recording in BODIES:
        return _on_the_same_body(recording, work, device, folder)
    whole = (
        Recording(recording).checkpoint(folder)
        if in_detectron2
        else open_checkpoint(torchvision_detector(recording, "resnet50").state_dict()).checkpoint
    )
    checkpoint = _pooling_as_torchvision(whole.only("backbone", "fpn", "rpn", *heads))
    runners = {"weightport": Weightport(checkpoint, work, device)}
    if in_torchvision:
        _, script = save_checkpoint(checkpoint, "torchvision-pth", folder / "torchvision.pth").outputs
        runners["torchvision"] = Torchvision(runpy.run_path(str(script))["build_model"](), work, device)
    if with_detectron2 and in_detectron2:
        runners["Detectron2"] = stack.enter_context(Detectron2(checkpoint, work, folder))
    return runners


def _pooling_as_torchvision(checkpoint):
    """Which Detectron2 can do too."""
    settings = {"pooling": "unaligned", "pooling_samples": 2, "max_detections": 100}
    return replace(checkpoint, conventions=checkpoint.conventions.updated(settings, "flag"))


def _on_the_same_body(body, work, device, folder):
    """Each side draws its own neck and heads, of the same shapes. Every layer learns."""
    import transformers

    from benchmarks.peers import wired_rcnn

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    kind, options = getattr(transformers, BODIES[body][0]), BODIES[body][1]
    kind(kind.config_class(**options)).save_pretrained(folder / body)
    ours = _pooling_as_torchvision(
        with_heads(open_checkpoint(folder / body).checkpoint, classes=3).checkpoint
    )
    wired = wired_rcnn.build(str(folder / body), 3, "box", work["photo"].shape[1], work["rois"])
    return {
        "weightport": Weightport(ours, work, device, frozen_stages=0),
        "torchvision": Torchvision(wired, work, device, has_our_weights=False),
    }


def timed(job, runners, warm_up, rounds, clock="wall"):
    """Each one's median seconds, and each round's ratio."""
    times = [
        {who: runner.run(job)[clock] for who, runner in runners.items()} for _ in range(warm_up + rounds)
    ]
    medians = {who: statistics.median(one[who] for one in times[warm_up:]) for who in runners}
    faster = min((who for who in runners if who != "weightport"), key=medians.get)
    return medians, [one[faster] / one["weightport"] for one in times[warm_up:]]


def agreements(runners):
    """After a prediction: with each peer that has our weights, a line and whether it found the same."""
    for who, runner in runners.items():
        if who != "weightport" and runner.found is not None:
            same = agreement([runners["weightport"].found], [runner.found])
            yield (
                f"best detections, ours and {who}'s: {same.matched} of {same.total} have a twin, "
                f"within {same.max_box_shift:.4f} px and {same.max_score_change:.1e} in score",
                same.share == 1 and same.max_box_shift <= 0.1 and same.max_score_change <= 1e-3,
            )


def compare(name, job, runners, goal, arguments):
    """Prints one row, and returns whether it reaches its goal."""
    medians, ratios = timed(job, runners, arguments.warm_up, arguments.rounds, arguments.clock)
    ratio, spread = statistics.median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
    seconds = ", ".join(f"{who} {median:.3g} s" for who, median in medians.items())
    print(f"{name} {job}: {ratio:.2f}x ({spread}; goal {goal}x); {seconds}", flush=True)
    is_reached = ratio >= goal
    for line, is_same in agreements(runners) if job == "predict" else ():
        print(f"  {line}")
        is_reached &= is_same
    return is_reached


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--images", type=int, help="of a training step")
    parser.add_argument("--train-size", type=int, help="the short side")
    parser.add_argument("--predict-size", type=int, help="the short side")
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="of training; only float32 has Detectron2 too"
    )
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall", help="cpu suits a busy machine")
    parser.add_argument("--jobs", nargs="+", choices=list(GOALS), default=list(GOALS))
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    device = choose_device(parser.parse_args().device)
    on_cpu = device.type == "cpu"
    parser.set_defaults(**DEFAULTS["cpu" if on_cpu else "gpu"])
    arguments = parser.parse_args()
    precision = arguments.precision or ("float32" if on_cpu else choose_precision(device)[0])
    work = make_work(arguments.train_size, arguments.predict_size, arguments.images, precision=precision)
    print(f"{device}, training in {precision}, {work['threads']} thread(s), {arguments.clock} time")
    with_detectron2, reached = on_cpu and precision == "float32", []
    for name in (name for name in arguments.models if with_detectron2 or MODELS[name].in_torchvision):
        with ExitStack() as stack:
            runners = runners_of(name, work, device, stack, with_detectron2)
            goals = MODELS[name].goals if on_cpu else ON_A_GPU
            reached += [compare(name, job, runners, goals[job], arguments) for job in arguments.jobs]
    sys.exit(0 if all(reached) else 1)


if __name__ == "__main__":
    main()
