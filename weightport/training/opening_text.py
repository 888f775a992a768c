"""The few lines with which a run starts. args.yaml has the rest."""

from weightport.model.words import counted
from weightport.training.job import Job


def opening_lines(job: Job) -> list[str]:
    settings = job.settings
    val = f"{len(job.val):,} for validation" if job.has_val else "none for validation"
    processes = f" in {settings.devices} processes" if settings.devices > 1 else ""
    size = f"in tiles of {settings.tile}" if settings.tile else f"at size {settings.image_size}"
    augmentation = ", ".join(["flip"] * settings.flip + list(settings.presets)) or "none"
    return [
        f"{len(job.train):,} training images, {val}, on {settings.device}{processes}",
        f"  {counted(settings.steps, 'step')} of {counted(settings.batch_size, 'image')} {size}, "
        f"{settings.recipe} at rate {settings.lr:g}, {settings.precision}",
        f"  task: {settings.task}; augmentation: {augmentation}; evaluations: {settings.evaluations}",
        f"  All settings, their reasons and these findings in full: {job.folder.settings}",
    ]
