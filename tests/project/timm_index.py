"""Writes the index of timm's architectures, for the timm that is installed.

With words as arguments, only the architectures with one in their name are described again.
"""

import json
import sys
import zipfile
from collections import defaultdict

import timm

from weightport.detector.bodies.timm_tracing import describe
from weightport.model.timm_index import CATALOGUE, PATH, Description, description_of, landmarks_of


def main(words):
    members, architectures, results = defaultdict(str), {}, {}
    for name in timm.list_models():
        is_new = any(word in name for word in words or [""])
        record = describe(name, {}, results) if is_new else description_of(name)._asdict()
        description = Description.parse(json.dumps(record))
        members[description.file] += f"{name} {json.dumps(description._asdict(), separators=(',', ':'))}\n"
        marks = [[layer.key, layer.shape[0]] for layer in landmarks_of(description)]
        architectures[name] = [description.file, marks]
        if is_new:
            print(name, description.problem, flush=True)
    members[CATALOGUE] = json.dumps({"version": timm.__version__, "architectures": architectures})
    with zipfile.ZipFile(PATH, "w") as index:
        for name, text in sorted(members.items()):
            index.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_LZMA)  # with no date, so that it repeats


if __name__ == "__main__":
    main(sys.argv[1:])
