"""Where test inputs come from."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
RESNET18 = "hf://timm/resnet18.a1_in1k"
RESNET50 = "hf://timm/resnet50.a1_in1k"
TRANSFORMERS_RESNET50 = "hf://microsoft/resnet-50"
DETR = "hf://facebook/detr-resnet-50"


def shared(relative):
    """A path among other people's data, which the repository does not hold. Skips the test without it."""
    path = Path(os.environ.get("WEIGHTPORT_SHARED", ROOT.parent / "shared")) / relative
    if not path.exists():
        pytest.skip(f"needs third-party data at {path}; set WEIGHTPORT_SHARED to its folder")
    return path
