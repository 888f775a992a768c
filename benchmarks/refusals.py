"""Time and peak memory of `weightport inspect` on files just past each limit."""

import os
import pickle
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from weightport.containers import refusals

PAST_STEPS = refusals.MAX_PICKLE_STEPS + 1


def of_bytes(make: Callable[[], bytes]) -> Callable[[Path], object]:
    return lambda path: path.write_bytes(make())


def safetensors_header(entries: int, entry: str) -> bytes:
    text = "{" + ",".join(f'"{number:x}":{entry}' for number in range(entries)) + "}"
    return struct.pack("<Q", len(text)) + text.encode()


def doubling_lists() -> bytes:
    tree: object = {"w": 1}
    for _ in range(60):
        tree = [tree, tree]
    return pickle.dumps(tree)


def compression_bomb(path: Path) -> None:
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("w.npy", "w") as member,
    ):
        for _ in range(1024):
            member.write(bytes(1 << 20))


def many_members(path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(refusals.MAX_TENSORS + 100):
            archive.writestr(f"{number}.npy", b"")


def many_groups(path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        for outer in range(refusals.MAX_HDF5_OBJECTS // 100 + 1):
            for inner in range(100):
                file.create_group(f"{outer}/{inner}")


EMPTY_TENSOR = '{"dtype":"F32","shape":[0],"data_offsets":[0,0]}'
CASES = {
    "safetensors: too many tensors": of_bytes(
        lambda: safetensors_header(refusals.MAX_TENSORS + 1, EMPTY_TENSOR)
    ),
    "safetensors: a header of names": of_bytes(
        lambda: safetensors_header(refusals.MAX_VALUES * 2 // 3 - 2, "1.5")
    ),
    "pickle: endless dictionaries": of_bytes(lambda: b"\x80\x04" + b"}" * PAST_STEPS),
    "pickle: endless memo": of_bytes(lambda: b"\x80\x04N" + b"\x94" * PAST_STEPS),
    "pickle: endless globals": of_bytes(lambda: b"\x80\x04" + b"ca\nb\n" * PAST_STEPS),
    "pickle: endless calls": of_bytes(lambda: b"\x80\x04N" + b"2R" * PAST_STEPS),
    "pickle: endless references": of_bytes(lambda: b"\x80\x04N" + b"Q" * PAST_STEPS),
    "pickle: lists that double": of_bytes(doubling_lists),
    "npz: 1 GiB of zeros": compression_bomb,
    "npz: too many members": many_members,
    "ONNX: endless nodes": of_bytes(lambda: b"\x08\x08\x3a\x80\x80\x80\x01" + b"\x0a\x00" * (1 << 20)),
    "HDF5: too many groups": many_groups,
}


def make(name: str, path: Path) -> None:
    CASES[name](path)


def main() -> None:
    print("| File | Exit status | CPU seconds | Peak MiB |\n|---|---|---|---|")
    # The files are made in another process, because a child's peak memory starts from its parent's.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as maker:
        path = Path(folder, "hostile")
        for name in (name for name in CASES if sys.argv[1:] == [] or name.startswith(tuple(sys.argv[1:]))):
            maker.submit(make, name, path).result()
            command = [sys.executable, "-m", "weightport", "inspect", str(path), "--json"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                assert process.stdout and b"safety limit" in process.stdout.read(), name
                _, status, usage = os.wait4(process.pid, 0)
            seconds, code = usage.ru_utime + usage.ru_stime, os.waitstatus_to_exitcode(status)
            print(f"| {name} | {code} | {seconds:.2f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    main()
