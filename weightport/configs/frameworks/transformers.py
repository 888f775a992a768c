"""transformers' config.json and preprocessor_config.json."""

from collections.abc import Iterator
from dataclasses import replace

from weightport.configs.config import Config, Line, nested
from weightport.configs.framework import STAMP_KEY, Delivery, Framework, Obstacle
from weightport.configs.frameworks.hub_json import FOLDER_WEIGHTS, dump_json, json_paths

_PREPROCESSOR = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": {"shortest_edge": 224},
    "crop_pct": 0.875,
    "do_normalize": True,
}


def _render(delivery: Delivery) -> list[str]:
    model = {**nested(delivery.values), STAMP_KEY: delivery.stamp}
    preprocessor = model.pop("preprocessor", _PREPROCESSOR) | {
        key: model.pop(key) for key in ("image_mean", "image_std")
    }
    if delivery.weights.name == FOLDER_WEIGHTS:
        return [dump_json(model), dump_json(preprocessor)]
    return [dump_json(model | preprocessor)]


def _tidy(config: Config) -> Config:
    """Steps of the preprocessor that are switched off, or rescale otherwise, change its mean and std."""
    factor = config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1
    lines = dict(config.lines)
    for key, idle in (("image_mean", 0), ("image_std", 1)):
        values = config.get(key) if config.get("do_normalize", True) else [idle] * 3
        numbers = [factor, *values] if isinstance(values, list) else [None]
        if factor and all(isinstance(number, int | float) for number in numbers):
            lines[key] = Line([value / (255 * factor) for value in values], config.where(key))
    if config.get("model_type") == "resnet":
        lines.setdefault("downsample_in_bottleneck", Line(False, config.origin))
    for key, line in config.lines.items():  # a whole CLIP's config has its image tower's in a section
        if key.startswith("vision_config.") and key != "vision_config.model_type":
            lines[key.removeprefix("vision_config.")] = replace(line, spelling=key)
    return replace(config, lines=lines)


def _obstacles(config: Config) -> Iterator[Obstacle]:
    if config.has_section("layer_norm_eps", "patch_size"):  # transformers.options.yaml accounts for those
        return
    for key, usual, reason in (
        ("dilation", False, "a dilated res5"),
        ("downsample_in_first_stage", False, "a stride in the first stage"),
        ("hidden_act", "relu", "another activation than ReLU"),
    ):
        if config.get(key, usual) != usual:
            yield key, reason, "dilation" if key == "dilation" else "body"


FRAMEWORK = Framework(
    "transformers",
    ".json",
    _render,
    files=lambda weights: json_paths(weights, "config.json", "preprocessor_config.json"),
    recognises=lambda config: "model_type" in config.lines,
    tidy=_tidy,
    obstacles=_obstacles,
    model_folder=True,
    other_bands=lambda bands: {"num_channels": bands},
)
