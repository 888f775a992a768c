"""Run in Detectron2's environment: FOLDER. Saves its defaults, and zoo configs as its trainer dumps them."""

import json
import sys
from pathlib import Path

from detectron2 import model_zoo
from detectron2.config import LazyConfig, get_cfg

folder = Path(sys.argv[1])


def flat(node, prefix=""):
    for key, value in node.items():
        yield from flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


(folder / "defaults.json").write_text(json.dumps(dict(flat(get_cfg()))))
(folder / "zoo").symlink_to(Path(model_zoo.get_config_file("Base-RCNN-FPN.yaml")).parent)
for name in sys.argv[2:]:
    config, dump = model_zoo.get_config(name), folder / f"{Path(name).name}.yaml"
    if name.endswith(".py"):
        LazyConfig.save(config, str(dump))
    else:
        dump.write_text(config.dump())
