"""Move vision weights between frameworks, and find out when something went wrong.

Each command is also a function here. They are imported on first use, so that converting never pays for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors, which then see the real signatures
    from weightport.api.check_data import check_data as check_data
    from weightport.api.compare import compare as compare
    from weightport.api.convert import convert as convert
    from weightport.api.demo import demo as demo
    from weightport.api.diff import diff as diff
    from weightport.api.draft_table import draft_table as draft_table
    from weightport.api.evaluate import evaluate as evaluate
    from weightport.api.explain import explain as explain
    from weightport.api.finetune import finetune as finetune
    from weightport.api.formats import formats as formats
    from weightport.api.inspect import inspect as inspect
    from weightport.api.load import load as load
    from weightport.api.load_into import load_into as load_into
    from weightport.api.predict import predict as predict
    from weightport.api.repair import repair as repair
    from weightport.api.verify import verify as verify
    from weightport.model.errors import ChecksFailed as ChecksFailed
    from weightport.model.errors import WeightportError as WeightportError
    from weightport.model.findings import Finding as Finding

_HOMES = {
    "check_data": "api.check_data",
    "compare": "api.compare",
    "convert": "api.convert",
    "demo": "api.demo",
    "diff": "api.diff",
    "draft_table": "api.draft_table",
    "evaluate": "api.evaluate",
    "explain": "api.explain",
    "finetune": "api.finetune",
    "formats": "api.formats",
    "inspect": "api.inspect",
    "load": "api.load",
    "load_into": "api.load_into",
    "predict": "api.predict",
    "repair": "api.repair",
    "verify": "api.verify",
    "ChecksFailed": "model.errors",
    "WeightportError": "model.errors",
    "Finding": "model.findings",
}
__all__ = [
    "ChecksFailed",
    "Finding",
    "WeightportError",
    "check_data",
    "compare",
    "convert",
    "demo",
    "diff",
    "draft_table",
    "evaluate",
    "explain",
    "finetune",
    "formats",
    "inspect",
    "load",
    "load_into",
    "predict",
    "repair",
    "verify",
]


if not TYPE_CHECKING:  # or a misspelt name would pass for Any

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'weightport' has no attribute {name!r}")
        return getattr(import_module(f"weightport.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
