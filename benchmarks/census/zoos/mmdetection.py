"""One config from each folder of MMDetection's zoo."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import chdir
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.census.zoos import Arrays, Built, Zoo

_RESIZING = ("Resize", "FixScaleResize")


def _folder() -> Path:
    import mmdet

    return Path(mmdet.__file__).parent / ".mim" / "configs"


def _candidates() -> Iterator[list[str]]:
    """Faster and Mask R-CNNs come first, being the likeliest to be misread. A short name is a plain one."""
    for folder in sorted(_folder().iterdir()):
        paths = sorted(
            folder.rglob("*.py"),
            key=lambda path: (not path.name.startswith(("faster-rcnn", "mask-rcnn")), len(path.name), path),
        )
        if paths and folder.name != "_base_":
            yield [path.relative_to(_folder()).as_posix() for path in paths]


def _forget_downloads(node: Any) -> None:
    for key, value in list(node.items() if isinstance(node, dict) else enumerate(node)):
        if key in ("init_cfg", "pretrained") or (isinstance(value, str) and "://" in value):
            node[key] = None
        elif isinstance(value, dict | list):
            _forget_downloads(value)


@contextmanager
def _beside_configs() -> Iterator[None]:
    """Distillation configs name their teacher's by a relative path."""
    before = Path.cwd()
    chdir(_folder().parent)
    try:
        yield
    finally:
        chdir(before)


def _limited(model: Any, limits: Mapping[str, int]) -> dict[str, int]:
    """Applies the limits, and returns the values that they replace."""
    test, stock = model.get("test_cfg") or {}, {}
    places = {"proposals_after_nms": test.get("rpn"), "max_detections": test.get("rcnn", test)}
    for ours, place in places.items():
        if isinstance(place, dict) and "max_per_img" in place:
            stock[ours] = place["max_per_img"]
            place["max_per_img"] = limits.get(ours, stock[ours])
    return stock


def _test_pipeline(config: Any) -> list[Any]:
    dataset = (config.get("test_dataloader") or {}).get("dataset", {})
    while "dataset" in dataset:
        dataset = dataset["dataset"]
    return dataset.get("pipeline") or []


def _build(name: str, limits: Mapping[str, int]) -> Built:
    import torch
    from mmdet.registry import MODELS
    from mmdet.structures import DetDataSample
    from mmengine.config import Config
    from mmengine.registry import init_default_scope

    init_default_scope("mmdet")
    path = str(_folder() / name)
    config = Config.fromfile(path)
    if "model" not in config:
        raise ValueError("it describes no model")
    merged = f"# {name}\n" + "".join(f"{key} = {value!r}\n" for key, value in config.to_dict().items())
    _forget_downloads(config.model)
    settings = _limited(config.model, limits)
    for step in _test_pipeline(config):
        if step["type"] in _RESIZING and step.get("keep_ratio") and "scale" in step:
            settings["min_size"], settings["max_size"] = sorted(step["scale"])
    inference = repr(config.model.to_dict())
    with _beside_configs():
        network = MODELS.build(config.model)
    network.eval()

    def detect(rgb: np.ndarray) -> Arrays:
        size = rgb.shape[:2]
        sample = DetDataSample(metainfo={"img_shape": size, "ori_shape": size, "scale_factor": (1.0, 1.0)})
        bgr = torch.tensor(rgb[..., ::-1].transpose(2, 0, 1).copy())
        found = network.test_step({"inputs": [bgr], "data_samples": [sample]})[0].pred_instances
        fields = {"boxes": found.bboxes, "scores": found.scores, "classes": found.labels}
        if "masks" in found:
            fields["masks"] = found.masks
        order = found.scores.argsort(descending=True)
        return {ours: values[order].numpy() for ours, values in fields.items()}

    return Built(network, detect, path, merged, inference, settings)


ZOO = Zoo("MMDetection", "mmdet", _candidates, _build, root="state_dict")
