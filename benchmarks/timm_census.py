"""Take the census of timm, write docs/census-timm.md, and exit with 1 if anything went wrong."""

import argparse
import gc
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch

from tests.support.runs import CPU, settings_for, write_dataset
from weightport.batches.examples import first_examples
from weightport.containers.reading import read_tensors
from weightport.datasets.loading import training_data
from weightport.detector.backbone import Backbone
from weightport.detector.bodies import timm_models
from weightport.detector.bodies.timm_models import create_model
from weightport.detector.bodies.timm_tracing import describe
from weightport.model import timm_index
from weightport.model.tensors import Tensor, TensorFile
from weightport.model.timm_index import description_of
from weightport.reading.opening import open_tensors
from weightport.reading.unsupported import UnknownNetwork
from weightport.training.initial_weights import initial_weights
from weightport.training.learner import Learner, LocalBatch
from weightport.training.ranks import Ranks

PAGE = Path(__file__).parents[1] / "docs" / "census-timm.md"
LOG = Path(__file__).parents[1] / "build" / "timm-census.jsonl"
MARK = "<!-- Below this line is written by `make census-timm`. -->\n"
LEAST_USABLE = 0.9
BY_SHAPES, ASKS, AS_OWN = (
    "Told by its shapes",
    "Listed, and told by --body",
    "Read as one of our own families",
)


@dataclass
class Case:
    """One architecture. `unusable` has a reason for each tag of its published weights that is refused."""

    name: str
    tags: list[str]
    file: str
    size: int = 0
    family: str = ""
    sizes: str = ""
    bare: str = ""
    is_trained: bool = False
    unusable: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def hollow_file(model, folder=None):
    """The model's names and shapes, with no values behind them. With a folder, its config is there."""
    tensors = {}
    for key, value in model.state_dict().items():
        zeros = np.broadcast_to(
            np.zeros((), np.float32 if value.is_floating_point() else np.int64), value.shape
        )
        tensors[key] = Tensor.of(zeros, key)
    if folder is None:
        return TensorFile("model.pth", None, "torch", tensors)
    config = {key: model.pretrained_cfg[key] for key in ("input_size", "mean", "std")}
    text = json.dumps({"architecture": model.pretrained_cfg["architecture"], "pretrained_cfg": config})
    (folder / "config.json").write_text(text)
    path = folder / "model.safetensors"
    return TensorFile(str(path), path, "safetensors", tensors, beside=(folder / "config.json",))


def sound(file, **reading):
    return checked(open_tensors(file, reading))


def checked(opened):
    faults = [finding.message for finding in opened.findings if finding.severity != "note"]
    assert opened.complete and not faults, faults
    return opened.checkpoint


def identify(case, folder):
    """Weights of its usual shape are read as a bare state dict, and any others from a folder."""
    variants = defaultdict(list)
    for tag in case.tags:
        config = timm.models.get_pretrained_cfg(f"{case.name}.{tag}")
        variants[config.fixed_input_size and tuple(config.input_size)].append(tag)
    usual = timm.models.get_pretrained_cfg(case.name)
    for size, tags in variants.items():
        config = timm.models.get_pretrained_cfg(f"{case.name}.{tags[0]}")
        model = create_model(case.name, {"pretrained_cfg": config}, "meta")
        model.pretrained_cfg["architecture"] = case.name
        is_usual = size == (usual.fixed_input_size and tuple(usual.input_size))
        try:
            told, checkpoint = without_config(case, hollow_file(model)) if is_usual else ("", None)
            if told != BY_SHAPES and told != ASKS:
                checkpoint = sound(hollow_file(model, folder))
        except UnknownNetwork as refusal:
            assert "cannot be a detector's body" in refusal.message, refusal.message
            case.unusable |= dict.fromkeys(tags, refusal.message.partition("body: ")[2])
            continue
        body = checkpoint.architecture.body
        if is_usual:
            case.size, case.family = sum(p.numel() for p in model.parameters()), body.NAME
            case.sizes, case.bare = sizes_taken(body), told
        if body.NAME != "timm":
            same_settings(checkpoint, model)
        # A second build would double the time. Each layer is still put into its place in the model.
        with torch.device("meta"), mock.patch.object(timm_models, "create_model", return_value=model):
            Backbone(checkpoint)


def same_settings(checkpoint, model):
    """Where one of our own families takes the model, what the shapes leave open must be timm's."""
    ours, relevant = checkpoint.conventions, checkpoint.relevant_conventions()
    kinds = {type(module).__name__ for module in model.modules()}
    norms = [
        m for name, m in model.named_modules() if isinstance(m, torch.nn.LayerNorm) and "head" not in name
    ]
    theirs = {
        "activation": {
            "quick-gelu" if "QuickGELU" in kinds else "gelu-tanh" if "GELUTanh" in kinds else "gelu"
        },
        "attention_heads": {m.num_heads for m in model.modules() if hasattr(m, "num_heads")},
        "layer_norm_eps": {norm.eps for norm in norms},
        "built_size": {model.pretrained_cfg["input_size"][1]},
    }
    for name in theirs.keys() & relevant:
        assert theirs[name] == {getattr(ours, name)}, f"{name} is {getattr(ours, name)}, not {theirs[name]}"


def sizes_taken(body):
    if body.NAME != "timm":
        return "One of our own families"
    how = {0: "in tiles", 1: "at any size"}.get(body.description.multiple, "padded")
    return f"timm's module with {'an FPN' if body.has_pyramid else 'a simple pyramid'}, {how}"


def without_config(case, file):
    try:
        opened = open_tensors(file, {})
        if doubt := next((finding for finding in opened.findings if finding.rule == "other-body"), None):
            raise UnknownNetwork(doubt.message, doubt.remedy)
        checkpoint = checked(opened)
    except UnknownNetwork as refusal:
        if "--body" not in refusal.remedy:
            raise
        assert case.name in refusal.message.rstrip(".").rpartition(": ")[2].split(", "), refusal.message
        return ASKS, sound(file, body=case.name)
    if (found := checkpoint.architecture.body).NAME != "timm":
        return AS_OWN, checkpoint
    assert found.description.recipe == description_of(case.name).recipe, f"read as {found}"
    return BY_SHAPES, checkpoint


def train_once(name, dataset):
    """A step as `finetune` takes it, on two images of 96x144, from timm's own initial weights."""
    torch.manual_seed(0)
    checkpoint = sound(read_tensors(timm.create_model(name).state_dict()), body=name)
    settings = settings_for(dataset, checkpoint, task="box", image_size=96, rois=8, batch_size=2)
    start = initial_weights(checkpoint, dataset, settings, CPU).checkpoint
    learner = Learner(start, settings, Ranks(CPU))
    examples = first_examples(dataset, "box", start.conventions, 2)
    step = learner.compute_gradient(LocalBatch([examples], [1.0], (96, 144)))
    assert step.is_finite, step
    trained = learner.optimizer.parameters
    assert not (idle := [key for key, value in trained.items() if value.grad is None]), (
        f"no gradient: {idle[:3]}"
    )
    assert any(
        value.grad.any() for key, value in trained.items() if not key.startswith(("fpn", "rpn", "box"))
    )
    learner.update(step, settings.lr)


def described_here(name, arguments):
    """Without the seconds that a new process takes to import torch."""
    return timm_index.Description.parse(json.dumps(describe(name, json.loads(arguments))))


def attempt(case, job, *arguments):
    try:
        with mock.patch.object(timm_index, "_built", described_here):
            job(*arguments)
    except Exception as error:  # noqa: BLE001 - every kind of failure is counted
        case.faults.append(f"{job.__name__}: {type(error).__name__}: {str(error)[:300]}")
    print(
        job.__name__, case.name, case.sizes, *set(case.unusable.values()), *case.faults, sep="\t", flush=True
    )
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("a") as log:
        print(json.dumps(asdict(case)), file=log)


def listed(words):
    tags = defaultdict(list)
    for name, _, tag in (full.partition(".") for full in timm.list_pretrained()):
        tags[name].append(tag)
    return [
        Case(name, own, timm.models.model_entrypoint(name).__module__.rpartition(".")[2])
        for name, own in tags.items()
        if any(word in name for word in words or [""])
    ]


def passed_before():
    records = map(json.loads, LOG.read_text().splitlines()) if LOG.exists() else ()
    return {
        name: Case(**record)
        for name, record in {r["name"]: r for r in records}.items()
        if not record["faults"]
    }


def take(cases, folder):
    """Fills in the cases that are still blank. Returns the smallest of each file, which is trained."""
    gc.freeze()  # the collector would spend much of the time on torch's own objects
    gc.set_threshold(50_000)
    for case in (case for case in cases if not case.family and not case.unusable):
        attempt(case, identify, case, folder)
    dataset = training_data(write_dataset(folder / "data", {"train": 2, "val": 1})).train
    smallest = {}
    for case in sorted((c for c in cases if c.family), key=lambda c: (c.family != "timm", c.size)):
        smallest.setdefault(case.file, case)
    for case in (case for case in smallest.values() if not case.is_trained):
        case.is_trained = True
        attempt(case, train_once, case.name, dataset)
    return list(smallest.values())


def usable(cases):
    return sum(len(case.tags) - len(case.unusable) for case in cases if not case.faults)


def tables(cases, trained):
    def table(heads, rows):
        return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (heads, ["---"] * len(heads), *rows))

    def counts(attribute):
        groups = defaultdict(list)
        for case in (case for case in cases if case.family):
            groups[getattr(case, attribute)].append(case)
        return [(name, len(some), usable(some)) for name, some in sorted(groups.items())]

    reasons = defaultdict(list)
    for case in cases:
        for tag, reason in case.unusable.items():
            reasons[reason].append(f"`{case.name}.{tag}`")
    total, files = sum(len(case.tags) for case in cases), {case.file for case in cases}
    return (
        f"\n## Counts\n\ntimm {timm.__version__} has {total} sets of pretrained weights, for {len(cases)} "
        f"architectures in {len(files)} model files.\n**{usable(cases)} of the weights "
        f"({usable(cases) / total:.1%}) are usable as a body.** {sum(not c.faults for c in trained)} of the "
        f"{len(trained)} files that have a usable model passed the training step.\n\n"
        + table(["How it runs", "Architectures", "Weights"], counts("sizes"))
        + "\n"
        + table(["A bare state dict is", "Architectures", "Weights"], counts("bare"))
        + "\n## Not usable\n\n"
        + table(
            ["Reason", "Count", "Weights"], [(r, len(some), ", ".join(some)) for r, some in reasons.items()]
        )
        + f"\n## Trained\n\n{', '.join(sorted(f'`{case.name}`' for case in trained))}\n"
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.timm_census", description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="take only architectures with one in their name; write no page"
    )
    parser.add_argument("--resume", action="store_true", help="keep the results that passed in the last run")
    options = parser.parse_args(arguments)
    words, done = options.words, passed_before() if options.resume else {}
    if not (cases := [done.get(case.name, case) for case in listed(words)]):
        parser.error("timm has no pretrained model with such a name")
    with tempfile.TemporaryDirectory() as folder:
        trained = take(cases, Path(folder))
    problems = [f"{case.name}: {fault}" for case in cases for fault in case.faults]
    if not words:
        head = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
        PAGE.write_text(head + MARK + tables(cases, trained), encoding="utf-8")
        if usable(cases) < LEAST_USABLE * sum(len(case.tags) for case in cases):
            problems.append(f"under {LEAST_USABLE:.0%} of the weights are usable")
    print(*(f"Failed: {problem}" for problem in problems), sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
