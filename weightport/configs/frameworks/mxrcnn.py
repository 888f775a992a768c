"""mx-rcnn takes its settings as options, which a YAML file lists. MXNet loads the symbol beside it."""

import re
from pathlib import Path
from typing import Any

from weightport.configs.framework import Delivery, Framework
from weightport.configs.frameworks.limits import rcnn_of, require
from weightport.configs.frameworks.mxrcnn_symbol import symbol_json
from weightport.configs.yaml_text import dump_yaml
from weightport.model.checkpoint import Checkpoint


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    if (head := rcnn_of(checkpoint)) is None:
        return {}
    is_plain = len(head.rpn_convs) == 1 and not (head.box_convs or head.box_fcs)
    require(is_plain, "its RPN has one convolution, and its box head is the body's end")
    return {"rcnn-num-classes": head.classes + 1}


def _files(weights: Path) -> list[Path]:
    prefix = re.sub(r"-\d{4,}$", "", weights.stem)
    return [weights.with_suffix(".yaml"), weights.with_name(f"{prefix}-symbol.json")]


def _render(delivery: Delivery) -> list[str]:
    advice = ["Give each line to mx-rcnn's demo.py or test.py as an option: --NAME VALUE."]
    if delivery.checkpoint.architecture.neck:
        advice.append("They count the classes of the dataset themselves, so its list must be this long.")
    if "bn_data.mean" in delivery.values:
        advice.append("bn_data is no option: it is in the weights, which take pixels from 0 to 255.")
    options = delivery.header(*advice) + dump_yaml(dict(delivery.values)) + delivery.footer
    return [options, symbol_json(delivery.checkpoint)]


FRAMEWORK = Framework(
    "mx-rcnn",
    ".yaml",
    _render,
    _structure,
    files=_files,
    recognises=lambda config: config.stamp is not None,
    is_ours_only=True,
)
