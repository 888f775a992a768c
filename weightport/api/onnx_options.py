"""The options of `convert --to onnx`. Nothing heavy is imported until a file is written."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding
from weightport.model.options import PathArgument
from weightport.model.results import Progress

PRECISIONS = ("float32", "float16", "int8")


@dataclass(frozen=True)
class OnnxOptions:
    calib: PathArgument | None = None
    precision: str = "float32"
    plain_resize: bool = False

    def check(self, *, is_onnx: bool) -> None:
        if self.precision not in PRECISIONS:
            remedy = f"Give one of {', '.join(PRECISIONS)}."
            raise WeightportError(f"--precision cannot be {self.precision!r}.", remedy, "--precision")
        given = [name for name, usual in vars(OnnxOptions()).items() if getattr(self, name) != usual]
        if given and not is_onnx:
            flag = "--" + given[0].replace("_", "-")
            raise WeightportError(f"{flag} is for ONNX files.", "Leave it out, or convert --to onnx.", flag)
        if self.precision == "int8" and self.calib is None:
            raise WeightportError(
                "int8 needs images, to measure the range of each layer's values.",
                "Give --calib a folder with a few dozen images like those that the file will see.",
                "--precision",
            )

    def export(
        self, checkpoint: Checkpoint, path: Path, progress: Progress
    ) -> tuple[dict[str, Any] | None, list[Finding]]:
        """Returns what a lower precision was measured to cost and gain, and the findings."""
        from weightport.export.onnx_file import export_onnx
        from weightport.export.samples import Samples

        samples = None if self.calib is None else Samples.among([Path(self.calib)], checkpoint)
        findings = export_onnx(
            checkpoint, path, samples=samples, plain_resize=self.plain_resize, progress=progress
        )
        if self.precision == "float32":
            return None, findings
        from weightport.export.precision import lower_precision

        reduction, finding = lower_precision(path, self.precision, checkpoint, samples, progress)
        return asdict(reduction), [*findings, finding]
