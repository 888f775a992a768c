"""A file in the tar form of torch 0.1, which today's torch reads but cannot write."""

import io
import pickle
import struct
import tarfile


def torch_tar(values, tar_format=tarfile.PAX_FORMAT):
    """`weight` is the six float32 values as (2, 3), transposed; `bias` is the fourth and sixth."""

    def dumped(*items):
        return b"".join(pickle.dumps(item, 2) for item in items)

    def record(key, other, kind):
        return b"\x80\x02" + dumped(key)[2:-1] + dumped(other)[2:-1] + f"ctorch\n{kind}\n".encode() + b"\x87."

    storage = record(7, "cpu", "FloatStorage") + struct.pack("<q", 6) + values.tobytes()
    parameter = b"ctorch.nn.parameter\nParameter\n)\x81(U\x011QNN\x88\x89tb"
    members = {
        "sys_info": dumped({"protocol_version": 1000, "little_endian": True}),
        "pickle": b"\x80\x02ccollections\nOrderedDict\n)R(U\x06weight" + parameter + b"U\x04biasU\x012Qu.",
        "tensors": dumped(2)
        + record(1, 7, "FloatTensor")
        + struct.pack("<6q", 2, 3, 2, 1, 3, 0)
        + record(2, 8, "FloatTensor")
        + struct.pack("<4q", 1, 2, 2, 1),
        "storages": dumped(1) + storage + dumped([(8, 7, 2, 4)]),
    }
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tar_format) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(data), 0.5  # a fraction makes an extended header
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()
