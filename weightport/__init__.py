"""Move vision weights between frameworks, and find out when something went wrong.

Each command is also a function here. They are imported on first use, so that converting never pays for torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "check_data": "api.check_data",
    "convert": "api.convert",
    "demo": "api.demo",
    "diff": "api.diff",
    "draft_table": "api.draft_table",
    "evaluate": "api.evaluate",
    "explain": "api.explain",
    "finetune": "api.finetune",
    "formats": "api.formats",
    "inspect": "api.inspect",
    "load_into": "api.load_into",
    "predict": "api.predict",
    "repair": "api.repair",
    "verify": "api.verify",
    "ChecksFailed": "model.errors",
    "WeightportError": "model.errors",
    "Finding": "model.findings",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'weightport' has no attribute {name!r}")
    return getattr(import_module(f"weightport.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
