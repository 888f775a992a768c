"""What the JSON configs of model folders have in common."""

import json
from pathlib import Path
from typing import Any

FOLDER_WEIGHTS = "model.safetensors"


def json_paths(weights: Path, *folder_names: str) -> list[Path]:
    """In a model folder, the names that its library looks for; elsewhere one file with the weights' stem."""
    if weights.name == FOLDER_WEIGHTS:
        return [weights.with_name(name) for name in folder_names]
    return [weights.with_suffix(".json")]


def dump_json(tree: dict[str, Any]) -> str:
    return json.dumps(tree, indent=2) + "\n"
