"""What is asked of a release when it is frozen. The tests take their steps from its records, not from here.

A case is a list of steps, run among the stored files. A step is a command line, or a call as
[function, arguments, keywords]. Written weights are recorded by their checksums, except those in `run/`
and those whose names start with "canonical" or "repaired".
"""

from tests.released.storing import ALONE, CONVERTED
from tests.released.tables import BASES, INCLUDED, OWN

_CPU = "--device cpu"
_DETECTORS = ("box", "mask", "keypoint", "mesh", "c4", "vgg-faster")
_TARGETS = {
    "resnet": ["slim-npz", "onnx"],
    "vgg": ["keras-h5", "torchvision-pth", "detectron-pkl"],
    "preact": ["mxrcnn-params", "gluon-v2-params", "onnx"],
    "box": ["onnx"],
    "mask": ["detectron2-pkl"],
    "keypoint": ["detectron2-pkl"],
    "mesh": ["meshrcnn-pth"],
    "c4": [],
    "vgg-faster": ["detectron-pkl", "mxrcnn-params"],
    "stock-resnet18": ["timm-safetensors", "transformers-safetensors", "mxnet-params", "detectron2-pkl"],
    "stock-keypoint": ["torchvision-pth"],
    "stock-c4": ["mmdet-pth"],
    "stock-mask": ["detectron-pkl", "mmdet-pth", "tensorpack-npz", "keras-h5 --only backbone"],
}
# Between them, every name that --set takes and every value of those that are choices.
_SETS = (
    "order=RGB range=1 mean=0.4,0.5,0.6 std=0.2,0.3,0.4 stride_in=3x3 padding=leading norm=batch norm_eps=0"
    " norm_groups=1 min_size=70 max_size=90 resize=bilinear size_rounding=down boxes=inclusive"
    " box_weights=1,2,3,4 delta_cap=0 anchor_sizes=8,16,32,64,128 anchor_ratios=1,2,3 anchor_rounding=cell"
    " anchor_offset=0.25 anchor_stride=measured proposals_before_nms=30 proposals_after_nms=10"
    " proposal_nms=0.5 proposal_min_size=3 pooling=unaligned pooling_samples=3 head_order=relu-norm"
    " detection_nms=0.2 max_detections=0 mask_pasting=integer keypoint_upsampling=zero-padded",
    "order=BGR stride_in=1x1 padding=same norm=group resize=antialiased size_rounding=nearest"
    " boxes=continuous anchor_rounding=half-sides anchor_stride=nominal pooling=max head_order=norm-relu"
    " mask_pasting=continuous keypoint_upsampling=bilinear",
    "padding=same-pool norm=folded anchor_rounding=none pooling=aligned",
    "padding=symmetric",
)
_PRESETS = ("imagenet", "caffe", "minus-one-to-one", "zero-to-one", "raw")
_MASK, _RESNET, _VGG = (f"canonical/{name}.safetensors" for name in ("mask", "resnet", "vgg"))


def all_cases():
    """By group, and by name within it."""
    groups = (_canonical, _converted, _tables, _datasets, _commands, _python)
    return {group.__name__.strip("_"): dict(group()) for group in groups}


def _every_tensor(path):
    """A step that shows each tensor as it was read, under names that no release chooses."""
    return f"convert {path} --mapping tables/as-read.yaml --to as-read -o all.npz"


def _predict(path):
    return f"predict {path} images/0.png --min-score 0 -o found {_CPU}"


def _canonical():
    for name, targets in _TARGETS.items():
        path = f"canonical/{name}.safetensors"
        if not name.startswith("stock"):
            run = _predict(path) if name in _DETECTORS else f"verify {path} --calib images {_CPU}"
            yield name, [f"inspect {path}", run, _every_tensor(path)]
        for target in targets:
            yield f"{name} to {target.split()[0]}", [f"convert {path} --to {target}"]
    copy = "canonical-copy.safetensors"
    yield (
        "written again",
        [f"convert canonical/keypoint.safetensors --to safetensors -o {copy}", _predict(copy)],
    )


def _converted():
    for name, (source, _) in CONVERTED.items():
        path = f"converted/{name}"
        steps = [f"inspect {path}", *([_predict(path)] if source in _DETECTORS else [])]
        yield name.strip("/"), steps if source.startswith("stock") else [*steps, _every_tensor(path)]
    for name in ALONE:
        yield f"{name} without its config", [f"inspect alone/{name}"]


def _tables():
    for name, ending in zip(OWN, ("npz", "pth", "pkl"), strict=True):
        table, source = f"--mapping tables/{name}.yaml", f"canonical/{OWN[name][1]}.safetensors"
        yield f"{name} writes", [f"convert {source} {table} --to {name}"]
        for path in (f"own/{name}.{ending}", f"own/{name}-bare.{ending.replace('pkl', 'npz')}"):
            read = f"convert {path} {table} --to safetensors -o canonical.safetensors"
            yield (
                f"{name} reads {path}",
                [f"inspect {path} {table}", read, _every_tensor("canonical.safetensors")],
            )
    slim, own = "--mapping tables/slim-style.yaml", "--mapping tables/own-detector.yaml"
    for network in ("mask", "c4", "keypoint"):
        yield (
            f"own-detector writes {network}",
            [f"convert canonical/{network}.safetensors {own} --to own-detector"],
        )
    yield "accepts", [f"convert {_VGG} {slim} --to slim-style"]
    yield "other_bodies", [f"convert own/slim-style-gated.npz {slim} --to safetensors"]
    yield "other_heads", [f"convert own/own-detector-tracking.pth {own} --to safetensors"]
    for verb, networks in (("extends", BASES), ("includes", INCLUDED)):
        for base, network in networks.items():
            name = f"{verb}-{base}"
            table = f"--mapping tables/{name}.yaml"
            write = (
                f"convert canonical/{network}.safetensors {table} --to {name}-safetensors -o ours.safetensors"
            )
            yield name, [write, f"inspect ours.safetensors {table} --from {name}"]


def _datasets():
    for name, network in (("faulty", "keypoint"), ("solids", "mesh")):
        score = f"evaluate canonical/{network}.safetensors --data cleaned/{name}.json -o scores {_CPU}"
        again = f"check-data cleaned/{name}.json --fix -o cleaned/again.json"
        yield f"cleaned {name}", [again, score]


def _commands():
    yield "formats", ["formats"]
    yield "explain", ["explain channel-order", "explain no-such-rule"]
    yield (
        "inspect keys",
        [f"inspect {_VGG} --keys", "inspect faulty/unknown.npz --keys", "inspect absent.pth"],
    )
    yield "inspect networks", ["inspect faulty/two-networks.pth --network student --from sequential"]
    yield "inspect config", ["inspect alone/detectron2.pkl --config converted/detectron2.yaml"]
    yield "presets", [f"inspect {_VGG} --input {preset}" for preset in _PRESETS]
    for network in ("box", "mask", "keypoint"):
        flags = (" ".join(f"--set {pair}" for pair in pairs.split()) for pairs in _SETS)
        yield (
            f"set on {network}",
            [f"convert canonical/{network}.safetensors --to safetensors --dry-run {f}" for f in flags],
        )
    endings = ("safetensors", "pth", "pth-legacy", "pkl", "npz", "params", "h5")
    yield "endings", [f"convert {_VGG} --to torchvision-{ending} --dry-run" for ending in endings]
    yield "convert keep-names", ["convert faulty/two-networks.pth --keep-names --to npz"]
    yield "convert fold-input", [f"convert {_VGG} --to torchvision-pth --fold-input"]
    yield (
        "convert refusals",
        [
            "convert faulty/hole.npz --to safetensors",
            "convert canonical/vgg-faster.safetensors --to detectron-pkl --strict",
            f"convert {_VGG} --to keras-h5 -o converted/keras.h5",
        ],
    )
    yield (
        "verify",
        [
            f"verify converted/detectron2.pkl --against {_MASK} --data datasets/boxes --images 2"
            f" --report report.html {_CPU}"
        ],
    )
    yield "repair", [f"repair faulty/no-statistics.npz --calib images -o repaired.npz {_CPU}"]
    yield (
        "check-data",
        [
            "check-data datasets/faulty",
            "check-data datasets/faulty --fix -o fixed.json --report report.html --image-size 64",
        ],
    )
    yield "evaluate", [f"evaluate {_MASK} --data datasets/echo -o scores {_CPU}"]
    yield (
        "finetune",
        [
            f"finetune {_MASK} --data datasets/boxes --task mask --steps 2 --batch-size 1 --rois 4"
            f" --no-verify -o run {_CPU}"
        ],
    )


def _python():
    cpu = {"device": "cpu", "progress": True}
    reading = {"layout": "canonical", "order": "RGB", "range": 1, "mean": [0.5] * 3, "std": [0.25] * 3}
    yield (
        "inspect",
        [
            ["inspect", [_VGG], {"keys": True}],
            ["inspect", [_MASK], reading | {"conventions": {"min_size": 70}}],
            ["inspect", ["faulty/two-networks.pth"], {"network": "student", "input": "caffe"}],
            ["inspect", ["own/slim-style.npz"], {"mapping": "tables/slim-style.yaml"}],
            ["inspect", ["alone/detectron2.pkl"], {"config": "converted/detectron2.yaml"}],
        ],
    )
    yield "convert", [["convert", ["canonical/vgg-faster.safetensors", "detectron-pkl", "out.pkl"], {}]]
    yield "errors", [["convert", ["faulty/hole.npz", "safetensors"], {}], ["inspect", ["absent.pth"], {}]]
    network = "canonical/vgg-faster.safetensors"
    against = {"against": network, "against_reading": {"input": "imagenet"}, "data": "datasets/boxes"}
    yield "verify", [["verify", [network], against | {"images": 2} | cpu]]
    repaired = {"calib": "images", "output": "repaired.npz"}
    yield "repair", [["repair", ["faulty/no-statistics.npz"], repaired | cpu]]
    yield "check_data", [["check_data", ["datasets/faulty"], {"fix": True, "output": "fixed.json"}]]
    settings = {"task": "box", "steps": 1, "batch_size": 1, "rois": 4, "verify": False}
    yield "finetune", [["finetune", [network, "datasets/boxes"], settings | {"output": "run"} | cpu]]
    yield "evaluate", [["evaluate", [_MASK, "datasets/echo"], {"split": "val"} | cpu]]
    yield "predict", [["predict", [_MASK, ["images/0.png"]], {"image_size": "native"} | cpu]]
    yield "formats and explain", [["formats", [], {}], ["explain", ["channel-order"], {}]]
