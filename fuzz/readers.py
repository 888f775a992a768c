"""Fuzz `read_tensors` and the naming steps: `python -m fuzz.readers CORPUS [libFuzzer options]`.

The corpus decides which parsers are reached. Any error but a `WeightportError` is a failure, and so is
passing libFuzzer's limits on time and memory.
"""

import contextlib
import importlib
import pkgutil
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["weightport"]):
    from weightport import containers
    from weightport.containers.reading import read_tensors
    from weightport.model.errors import WeightportError
    from weightport.passes import graph_arithmetic  # noqa: F401  (imported on use, too late to be instrumented)
    from weightport.reading import graph_names  # noqa: F401
    from weightport.reading.graph_files import prepared_for_tables

    for module in pkgutil.iter_modules(containers.__path__):
        importlib.import_module(f"{containers.__name__}.{module.name}")

SAMPLES = Path(__file__).parents[1] / "tests" / "data" / "containers"


def as_torch_zip(path: Path, pickled: bytes) -> None:
    """A mutation inside a zip only breaks its checksum, so bare pickles are zipped afterwards."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", pickled)
        for key in range(10):
            archive.writestr(f"a/data/{key}", bytes(192))


def read_everything(path: Path, data: bytes, zip_pickles: bool) -> None:
    if zip_pickles and data.startswith(b"\x80"):
        as_torch_zip(path, data)
    elif data.startswith(b'{"nodes"'):
        path.with_name("net-symbol.json").write_bytes(data)
        path = path.with_name("net-0000.params")
    else:
        path.write_bytes(data)
    with contextlib.suppress(WeightportError):
        file, _ = prepared_for_tables(read_tensors(path), {})
        for tensor in file.tensors.values():
            if tensor.size <= 1 << 22:
                values = tensor.load()
                assert (values.shape, values.dtype) == (tensor.shape, tensor.dtype)
                values.tobytes()


def main() -> None:
    zip_pickles = Path(sys.argv[1]).name == "zips"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(SAMPLES / "tf1-saver.ckpt.data-00000-of-00001", folder / "input.data-00000-of-00001")
        shutil.copy(SAMPLES / "mxnet-dtypes.params", folder / "shard")
        shutil.copy(SAMPLES / "mxnet-0000.params", folder / "net-0000.params")
        atheris.Setup(sys.argv, lambda data: read_everything(folder / "input", data, zip_pickles))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
