"""The check of `--augment` against the task."""

from weightport.batches.presets import NONE, presets_in
from weightport.model.errors import WeightportError


def checked_presets(augment: str, task: str) -> str:
    """In its usual spelling."""
    presets = presets_in(augment) or ()
    if task == "mesh" and (moving := [name for name in presets if name != "colour"]):
        raise WeightportError(
            f"--augment {moving[0]} moves the camera, so the meshes' poses would no longer fit the images.",
            "Use --augment colour, or --task mask.",
            "--augment",
        )
    return ",".join(presets) or NONE
