"""MMDetection lists a cascade's stages one by one. weightport reads and writes them as one head."""

from typing import Any

from weightport.configs.config import Config, Line
from weightport.configs.stages import as_one_head, stages_of
from weightport.model.families.cascade import Cascade

HEAD = "model.roi_head"
_PARTS = ("bbox_head", "mask_head", "bbox_roi_extractor", "mask_roi_extractor")
_STDS, _USUAL_STDS = "bbox_coder.target_stds", [0.1, 0.1, 0.2, 0.2]
_MOST_STAGES = 64


def stage_lines(config: Config) -> dict[str, Line]:
    """The stages' options under the keys of a single head, with the deltas' stds end to end."""
    box, lines = f"{HEAD}.bbox_head", dict[str, Line]()
    stds = [1] * 4 if config.has_section(f"{box}.0.bbox_coder.") else _USUAL_STDS
    for part in (f"{HEAD}.{name}" for name in _PARTS):
        lines |= as_one_head(config, part, part, {_STDS: stds} if part == box else {})
    count = config.get(f"{HEAD}.num_stages")
    if not stages_of(config, box) and count in range(_MOST_STAGES):  # one head, which is built for each stage
        key = f"{box}.{_STDS}"
        one = config.get(key, [1] * 4 if config.has_section(f"{box}.bbox_coder.") else _USUAL_STDS)
        lines[key] = Line(one * int(count) if isinstance(one, list) else one, config.where(key))
    return lines


def for_each_stage(config: Config, key: str, value: Any) -> dict[str, Any]:
    """A single head's key as the keys of the config's stages. Empty where it does not list them."""
    return {
        f"{stage}.{option}": value[4 * number : 4 * number + 4] if option == _STDS else value
        for part in (f"{HEAD}.{name}" for name in _PARTS)
        if (option := key.removeprefix(f"{part}.")) != key
        for number, stage in enumerate(stages_of(config, part))
    }


def list_stages(model: dict[str, Any], head: Cascade) -> None:
    """Turn a written model with one box head into the cascade. A single mask head is built for each stage."""
    roi_head, sampling = model["roi_head"], model["train_cfg"]["rcnn"]
    box, coder = roi_head["bbox_head"], roi_head["bbox_head"]["bbox_coder"]
    model["type"] = "CascadeRCNN"
    roi_head |= {"type": "CascadeRoIHead", "stage_loss_weights": [0.5**stage for stage in range(head.stages)]}
    roi_head["bbox_head"] = [
        box | {"bbox_coder": coder | {"target_stds": coder["target_stds"][4 * stage :][:4]}}
        for stage in range(head.stages)
    ]
    limits = (dict.fromkeys(("pos_iou_thr", "neg_iou_thr", "min_pos_iou"), iou) for iou in head.overlaps)
    model["train_cfg"]["rcnn"] = [sampling | {"assigner": sampling["assigner"] | own} for own in limits]
    model["train_cfg"]["rpn_proposal"]["max_per_img"] = 2000
