"""`demo`: the whole job on a small built-in example."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightport.api.convert import convert
from weightport.api.finetune import Finetuned, finetune
from weightport.api.verify import verify
from weightport.datasets.demo_shapes import write_shapes
from weightport.detector.devices import choose_device
from weightport.files import new_folder
from weightport.model.errors import stop_on_errors
from weightport.model.options import PathArgument
from weightport.model.results import Progress, Result, silent
from weightport.training.run_folder import RUNS, check_unused
from weightport.training.settings import check_values

SOURCE = "hf://timm/resnet18.a1_in1k"
STEPS, SIDE = 100, 128
SPLITS = {"train": 120, "val": 20}


@dataclass(frozen=True, kw_only=True)
class Demo(Result):
    folder: Path
    trained: Finetuned

    def json_fields(self) -> dict[str, Any]:
        return {"folder": str(self.folder), **self.trained.json_fields()}


def demo(
    *,
    output: PathArgument | None = None,
    steps: int | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> Demo:
    """Convert ResNet-18 from the hub, verify it against its source, and fine-tune it on generated shapes."""
    check_values({"steps": steps})
    choose_device(device)  # a wrong one is refused before the download
    if output is not None:
        check_unused(Path(output))
    folder = new_folder(RUNS, "demo") if output is None else Path(output)
    weights, report, data, run = (folder / name for name in ("resnet18.pkl", "verify.html", "shapes", "run"))

    progress(f"[1/3] weightport convert {SOURCE} --to detectron2-pkl -o {weights}")
    converted = convert(SOURCE, to="detectron2-pkl", output=weights, progress=progress)
    stop_on_errors(converted.findings)
    progress(f"      wrote {' and '.join(map(str, converted.outputs))}")

    progress(f"[2/3] weightport verify {weights} --against {SOURCE} --report {report}")
    verified = verify(weights, against=SOURCE, report=report, device=device, progress=progress)
    stop_on_errors(verified.findings)
    progress("      no errors: the converted file computes what its source does")

    write_shapes(data, SPLITS, SIDE)
    steps = steps or STEPS
    progress(f"[3/3] weightport finetune {weights} --data {data} --steps {steps} -o {run}")
    trained = finetune(weights, data, steps=steps, output=run, device=device, progress=progress)

    alarms = [f for f in (*converted.findings, *verified.findings) if f.severity == "warning"]
    return Demo(
        findings=tuple(dict.fromkeys((*alarms, *trained.findings))),
        not_checked=trained.not_checked,
        folder=folder,
        trained=trained,
    )
