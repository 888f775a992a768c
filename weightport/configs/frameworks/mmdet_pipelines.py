"""MMDetection's data pipelines: where a config keeps them, and what the test pipeline does to an image."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from weightport.configs.config import UNKNOWN, Config, Line, is_known

INPUT = "model.data_preprocessor"
# The options of a Normalize step, and those of version 3's data preprocessor that do the same.
NORMALIZE = {"mean": f"{INPUT}.mean", "std": f"{INPUT}.std", "to_rgb": f"{INPUT}.bgr_to_rgb"}
_WRAPPERS = r"(?:\.(?:datasets?|\d+))*"
_AUGMENTER = "MultiScaleFlipAug"


class Step(NamedTuple):
    """
    Attributes:
        key: such as data.test.pipeline.1.transforms.2.
        kind: its class; empty if code computes it.
        options: by their names within the step, `type` among them. Each has its whole key as `spelling`.
    """

    key: str
    kind: str
    options: dict[str, Line]

    def get(self, name: str, default: Any = None) -> Any:
        return self.options[name].value if name in self.options else default


def is_version_2(config: Config) -> bool:
    later = ("train_dataloader.", "val_dataloader.", "test_dataloader.", f"{INPUT}.", "data_preprocessor.")
    is_later = any(key.startswith(later) and not line.spelling for key, line in config.lines.items())
    return config.has_section("data.", "img_norm_cfg.") and not is_later


def pipelines(config: Config, split: str) -> list[list[Step]]:
    """Those of the datasets of train, val or test, through any wrappers."""
    loader = rf"data\.{split}" if is_version_2(config) else f"{split}_dataloader"
    return _pipelines(config, rf"{loader}{_WRAPPERS}\.pipeline")


def _pipelines(config: Config, root: str) -> list[list[Step]]:
    pattern = re.compile(rf"({root})(\.\d+(?:\.transforms\.\d+)*)(?:\.(.+))?")
    found: dict[str, dict[str, dict[str, Line]]] = {}
    for key, line in config.lines.items():
        if parts := pattern.fullmatch(key):
            options = found.setdefault(parts[1], {}).setdefault(parts[1] + parts[2], {})
            options[parts[3] or "type"] = Line(line.value, line.where, key)
    return [[_step(*pair) for pair in steps.items()] for steps in found.values()]


def _step(key: str, options: dict[str, Line]) -> Step:
    kind = options["type"].value if "type" in options else ""
    return Step(key, kind if isinstance(kind, str) else "", options)


def tested_pipelines(config: Config) -> list[list[Step]]:
    """A variable such as `test_pipeline` counts only where no dataset has a pipeline."""
    found = pipelines(config, "test") or pipelines(config, "val")
    return found or ([] if config.absent_bases else _pipelines(config, "test_pipeline"))


def normalisers(found: list[list[Step]]) -> list[Step]:
    return [step for steps in found for step in steps if step.kind == "Normalize"]


def pipeline_lines(config: Config) -> dict[str, Line]:
    """The test pipeline under the keys of the table's settings, and the rest as test_step.CLASS.OPTION."""
    if hidden := _hidden(config):
        keys = ["test_scale.short", "test_scale.long", *(NORMALIZE.values() if is_version_2(config) else ())]
        return dict.fromkeys(keys, Line(UNKNOWN, hidden, "the test pipeline"))
    if not (found := tested_pipelines(config)):
        return _from_variable(config)
    steps, *others = found
    lines: dict[str, Line] = {}
    seen: list[str] = []
    for step in steps:
        if step.kind == "RandomFlip" and _AUGMENTER in seen:
            continue  # the step around it decides whether it flips
        name = f"again.{step.key}" if step.kind in seen or not step.kind else step.kind
        if step.kind == "Pad" and "Normalize" in seen:
            name = "Pad_normalised"
        lines |= {f"test_step.{name}.{option}": line for option, line in step.options.items()}
        seen.append(step.kind)
    own = [_values(step) for step in steps]
    for step in (step for other in others for step in other if _values(step) not in own):
        lines |= {f"test_step.again.{line.spelling}": line for line in step.options.values()}
    _take_input(config, lines)
    _take_scale(config, lines, steps)
    if is_version_2(config):
        absent = _absent(1, steps[-1], "Pad's size_divisor in the test pipeline")
        lines[f"{INPUT}.pad_size_divisor"] = lines.pop("test_step.Pad_normalised.size_divisor", absent)
    return lines


def _values(step: Step) -> dict[str, Any]:
    return {name: line.value for name, line in step.options.items()}


def _absent(value: Any, step: Step, spelling: str) -> Line:
    return Line(value, next(iter(step.options.values())).where, spelling)


def _hidden(config: Config) -> str:
    """Where the test pipeline is set to something that cannot be read step by step."""
    pattern = re.compile(rf"data|(?:data\.test|test_dataloader){_WRAPPERS}(\.pipeline)?")
    for key, line in config.lines.items():
        if (parts := pattern.fullmatch(key)) and (not is_known(line.value) or (parts[1] and line.value)):
            return line.where
    return ""


def _from_variable(config: Config) -> dict[str, Line]:
    """Without any pipeline, `img_norm_cfg` is all that a config of version 2 says of its input."""
    if config.absent_bases or not is_version_2(config):
        return {}
    own = {key: f"img_norm_cfg.{name}" for name, key in NORMALIZE.items()}
    lines = {
        key: Line(one.value, one.where, old) for key, old in own.items() if (one := config.lines.get(old))
    }
    return {NORMALIZE["to_rgb"]: Line(True, config.origin, "img_norm_cfg.to_rgb")} | lines if lines else {}


def _take_input(config: Config, lines: dict[str, Line]) -> None:
    """A Normalize step before a preprocessor that normalises too stays where it is, and is reported."""
    kind = lines.get("test_step.Normalize.type")
    if kind and not any(config.get(key) not in (None, False, UNKNOWN) for key in NORMALIZE.values()):
        del lines["test_step.Normalize.type"]
        to_rgb = Line(True, kind.where, kind.spelling.removesuffix("type") + "to_rgb")
        lines.setdefault("test_step.Normalize.to_rgb", to_rgb)
        for name, key in NORMALIZE.items():
            lines[key] = lines.pop(f"test_step.Normalize.{name}", replace(kind, value=UNKNOWN))


def _take_scale(config: Config, lines: dict[str, Line], steps: list[Step]) -> None:
    """A scale that is not one pair of sides stays where it is, and is reported."""
    resize = next((step for step in steps if step.kind == "Resize"), None)
    if resize is None:
        if all(step.kind and not re.search("Resize|Crop|TestTime", step.kind) for step in steps):
            lines["test_scale.short"] = _absent(0, steps[0], "Resize in the test pipeline")
        return
    keeps_ratio = _absent(is_version_2(config), resize, f"{resize.key}.keep_ratio")
    lines.setdefault("test_step.Resize.keep_ratio", keeps_ratio)
    for kind in (_AUGMENTER, "Resize"):
        for name in ("img_scale", "scale", "scales", "scale_factor"):
            line = lines.get(key := f"test_step.{kind}.{name}")
            if line is None or line.value is None:
                continue
            match name, line.value:
                case "scale_factor", 1 | [1] | [1, 1]:
                    lines["test_scale.short"] = Line(0, line.where, lines.pop(key).spelling)
                case "scale_factor", _:
                    pass
                case _, [int(a), int(b)] | [[int(a), int(b)]] | int(a as b):
                    lines["test_scale.short"] = Line(min(a, b), line.where, line.spelling)
                    lines["test_scale.long"] = Line(max(a, b), line.where, lines.pop(key).spelling)
            return
