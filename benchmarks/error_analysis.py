"""evaluate's analysis against supervision and TIDE, and on mistakes that are planted in the labels.

python -m benchmarks.error_analysis DATA RESULTS...   each a coco_results.json of DATA's validation split
python -m benchmarks.error_analysis --record          the peers' answers on generated boxes, for the tests
"""

import argparse
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import supervision
import tidecv
from supervision.metrics import Precision, Recall

from tests.support.places import DATA
from tests.support.scored import faulty_scenes, scored
from weightport.datasets.ground_truth import own_image_ids
from weightport.datasets.loading import evaluation_data
from weightport.evaluation.confusion import confusion_at
from weightport.evaluation.detections import ImageDetections
from weightport.evaluation.error_kinds import error_kinds
from weightport.evaluation.outcomes import NONE, outcomes_of
from weightport.evaluation.precision_recall import counts_at, recommended_threshold
from weightport.evaluation.suspects import suspects_in

PLANTED, FIRST = 0.05, 20
SEEDS = range(1, 11)  # the ranking was designed on seed 0
REMOVED_SHARES = {"half removed, half swapped": 0.5, "all removed": 1, "all swapped": 0}
TIDE_NAMES = {
    "Cls": "class",
    "Loc": "location",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "miss",
}


def read_results(dataset, path):
    rows = {own: [] for own in own_image_ids(dataset)}
    for entry in json.loads(path.read_text()):
        x, y, width, height = entry["bbox"]
        label = dataset.class_ids.index(entry["category_id"])
        rows[entry["image_id"]].append([x, y, x + width, y + height, label, entry["score"]])
    tables = (np.array(own).reshape(-1, 6) for own in rows.values())
    return [ImageDetections(n, t[:, :4], t[:, 5], t[:, 4].astype(np.int64)) for n, t in enumerate(tables)]


def by_peers(dataset, answers, threshold):
    labels = [dataset.objects_of(answer.index) for answer in answers]
    targets = [supervision.Detections(own.boxes, class_id=own.labels) for own in labels]
    found = [supervision.Detections(a.boxes, confidence=a.scores, class_id=a.classes) for a in answers]
    found = [one[one.confidence >= threshold] for one in found]
    matrix = supervision.ConfusionMatrix.from_detections(found, targets, list(dataset.classes), 0.0, 0.5)

    truth, results = tidecv.Data("labels", max_dets=10**6), tidecv.Data("detections", max_dets=10**6)
    for answer, own in zip(answers, labels, strict=True):
        truth.add_image(answer.index, "")  # or TIDE passes over an image without objects
        for (x1, y1, x2, y2), label in zip(own.boxes.tolist(), own.labels.tolist(), strict=True):
            truth.add_ground_truth(answer.index, label, [x1, y1, x2 - x1, y2 - y1])
        for (x1, y1, x2, y2), label, score in zip(
            answer.boxes.tolist(), answer.classes, answer.scores, strict=True
        ):
            results.add_detection(answer.index, int(label), float(score), [x1, y1, x2 - x1, y2 - y1])
    run = tidecv.TIDE().evaluate(truth, results, mode=tidecv.TIDE.BOX)
    return {
        "precision": (100 * Precision().update(found, targets).compute().precision_per_class[:, 0]).tolist(),
        "recall": (100 * Recall().update(found, targets).compute().recall_per_class[:, 0]).tolist(),
        "confusion": matrix.matrix.astype(int).tolist(),
        "errors": {
            TIDE_NAMES[kind.short_name]: [len(run.error_dict[kind]), float(lost)]
            for kind, lost in run.fix_main_errors().items()
        },
    }


def compare(dataset, answers):
    outcomes = outcomes_of(dataset, answers)
    threshold = recommended_threshold(outcomes)
    theirs, counts = by_peers(dataset, answers, threshold), counts_at(outcomes, threshold)
    print(f"  threshold {threshold}; {len(outcomes.scores):,} detections, {len(dataset.objects):,} objects")
    for name in ("precision", "recall"):
        gap = np.abs(np.subtract([getattr(one, name) for one in counts], theirs[name])).max()
        print(f"  {name}: at most {gap:.3f} from supervision's")
    matrix = np.array(theirs["confusion"])
    for cell, count in confusion_at(outcomes, threshold).items():
        matrix[cell] -= count
    total = np.sum(theirs["confusion"])
    print(f"  confusion: the cells differ from supervision's by {np.abs(matrix).sum()} of {total:,}")
    gaps = [
        np.subtract([ours.count, ours.ap_lost], theirs["errors"][kind])
        for kind, ours in error_kinds(outcomes).items()
    ]
    print(
        "  kinds of error: counts at most {:.0f} from TIDE's, and AP50 lost {:.3f}".format(
            *np.abs(gaps).max(0)
        )
    )


def planted_among_first(dataset, answers, seed, removed_share):
    rng, objects, classes = np.random.default_rng(seed), dataset.objects, len(dataset.classes)
    rows = rng.choice(len(objects), round(PLANTED * len(objects)), replace=False)
    removed, swapped = np.split(rows, [round(removed_share * len(rows))])
    others = (objects.labels[swapped] + rng.integers(1, classes, len(swapped))) % classes
    kept = np.delete(np.arange(len(objects)), removed)
    outcomes = outcomes_of(dataset.with_values("labels", swapped, others).with_objects(kept), answers)
    lost, hits = dataset.with_objects(np.sort(removed)), set()
    on_lost = outcomes_of(lost, answers)  # which detections lie on a removed label
    nearest = on_lost.nearest_object(on_lost.pairs.iou >= 0.5).rows
    for suspect in suspects_in(outcomes)[:FIRST]:
        if suspect.label != NONE and kept[suspect.label] in swapped:
            hits.add(kept[suspect.label])
        elif suspect.label == NONE and nearest[suspect.detection] != NONE:
            hits.add(np.sort(removed)[nearest[suspect.detection]])
    return len(hits)


def record():
    cases = []
    for seed, threshold in enumerate((0.3, 0.5, 0.7)):
        labels, detections = faulty_scenes(seed)
        inputs = {"labels": labels, "detections": detections, "threshold": threshold}
        cases.append(inputs | by_peers(*scored(labels, detections), threshold))
    peers = {name: version(name) for name in ("supervision", "tidecv")}
    (DATA / "analysis").mkdir(exist_ok=True)
    (DATA / "analysis" / "peers.json").write_text(json.dumps({"versions": peers, "cases": cases}) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("results", type=Path, nargs="*")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if arguments.record:
        record()
    for path in arguments.results:
        dataset = evaluation_data(arguments.data, "val").dataset
        dataset = dataset.with_objects(~dataset.objects.crowd)  # which supervision does not know
        print(path)
        compare(dataset, answers := read_results(dataset, path))
        for name, share in REMOVED_SHARES.items():
            hits = [planted_among_first(dataset, answers, seed, share) for seed in SEEDS]
            print(f"  {name}: {np.mean(hits):.1f} of the first {FIRST} planted ({min(hits)} to {max(hits)})")


if __name__ == "__main__":
    main()
