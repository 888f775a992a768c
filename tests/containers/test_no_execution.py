"""Pickles that try to call something, by every opcode that can, run nothing."""

import copyreg
import io
import pickle
import pickletools
import sys
import zipfile

import numpy as np
import pytest

from weightport.containers import unpickler
from weightport.containers.reading import read_tensors

MODULE = "canary_for_pickles"
CANARY = """
import pathlib
def touch(*arguments, **options):
    pathlib.Path(__file__).with_name("ran").touch()
class Thing:
    def __new__(cls, *arguments, **options):
        touch()
        return object.__new__(cls)
    __setstate__ = __setitem__ = append = extend = add = __call__ = touch
"""
TOUCH, THING = (f"c{MODULE}\n{name}\n".encode() for name in ("touch", "Thing"))
EXTENSION = 240
ATTEMPTS = {
    "GLOBAL REDUCE": TOUCH + b")R",
    "STACK_GLOBAL": f"V{MODULE}\nVtouch\n".encode() + b"\x93)R",
    "INST": f"(K\x01i{MODULE}\nThing\n".encode(),
    "OBJ": b"(" + THING + b"K\x01o",
    "NEWOBJ": THING + b")\x81",
    "NEWOBJ_EX": THING + b")}\x92",
    "BUILD": THING + b")\x81}b",
    "SETITEM": THING + b")\x81NNs",
    "SETITEMS": THING + b")\x81(NNu",
    "APPEND": THING + b")\x81Na",
    "APPENDS": THING + b")\x81(Ne",
    "ADDITEMS": THING + b")\x81(N\x90",
    "EXT1": b"\x82\xf0)R",
    "EXT2": b"\x83\xf0\x00)R",
    "EXT4": b"\x84\xf0\x00\x00\x00)R",
    "PERSID": b"Pname\n",
    "BINPERSID": TOUCH + b"Q",
    "a call of a call": b"cbuiltins\ngetattr\n" + THING + b"Vappend\n\x86R)R",
    "a nested pickle": b"cpickle\nloads\nC" + bytes([len(TOUCH) + 3]) + TOUCH + b")R.\x85R",
}


def with_weights(attempt):
    weights = pickletools.optimize(pickle.dumps(np.arange(3.0), 3))[2:-1]
    return b"\x80\x04}(Vbefore\n" + attempt + b"Vw\n" + weights + b"u."


def as_torch_zip(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a/data.pkl", data)
        archive.writestr("a/version", "3")
    return file.getvalue()


def as_legacy_torch(data):
    opening = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
    return opening + data + pickle.dumps([], 2)


def as_npy(data):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
    return file.getvalue() + data


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """The file that the canary module makes when any of its code is called."""
    (tmp_path / f"{MODULE}.py").write_text(CANARY)
    monkeypatch.syspath_prepend(tmp_path)
    copyreg.add_extension(MODULE, "touch", EXTENSION)
    yield tmp_path / "ran"
    copyreg.remove_extension(MODULE, "touch", EXTENSION)
    sys.modules.pop(MODULE, None)


@pytest.mark.parametrize("name", ATTEMPTS)
def test_nothing_is_imported_or_called_and_the_tensors_are_recovered(tmp_path, ran, name):
    data = with_weights(ATTEMPTS[name])
    for wrap in (bytes, as_torch_zip, as_legacy_torch, as_npy):
        (tmp_path / "w").write_bytes(wrap(data))

        assert read_tensors(tmp_path / "w").tensors["w"].load().tolist() == [0, 1, 2]
    assert MODULE not in sys.modules and not ran.exists()

    class Stock(pickle.Unpickler):
        def persistent_load(self, identity):
            ran.touch()

    Stock(io.BytesIO(data)).load()
    assert ran.exists(), "the attempt must be one that works on Python's own unpickler"


def test_the_user_is_told_what_the_pickle_asked_for(tmp_path):
    (tmp_path / "w").write_bytes(with_weights(ATTEMPTS["GLOBAL REDUCE"]))

    assert f"{MODULE}.touch" in read_tensors(tmp_path / "w").notes[0]


def test_every_opcode_of_python_is_known():
    assert {*unpickler._ACTIONS, b"."} == {opcode.code.encode("latin1") for opcode in pickletools.opcodes}
