"""Precision, recall, confusion and the kinds of error are those of outside implementations."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.cocoeval import COCOeval

from tests.support.places import DATA
from tests.support.scored import faulty_scenes, scored
from weightport.datasets.ground_truth import ground_truth
from weightport.evaluation.analysis import analysed, threshold_fit
from weightport.evaluation.confusion import confusion_at
from weightport.evaluation.error_kinds import error_kinds
from weightport.evaluation.outcomes import outcomes_of
from weightport.evaluation.precision_recall import THRESHOLDS, counts_at, mean_rates, recommended_threshold
from weightport.evaluation.suspects import suspects_in

RECORDED = json.loads((DATA / "analysis" / "peers.json").read_text())["cases"]
BOX, FAR = [10, 10, 110, 110], [200, 200, 300, 300]


def outcomes(labels, detections):
    return outcomes_of(*scored(labels, detections))


def analysis_of(labels, detections, given=None, stored=None):
    found = outcomes(labels, detections)
    return analysed(found, suspects_in(found), given, stored)


def as_matrix(cells):
    matrix = np.zeros((4, 4), int)
    for cell, count in cells.items():
        matrix[cell] = count
    return matrix


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: str(case["threshold"]))
def test_the_figures_are_those_that_supervision_and_tide_gave(case):
    found = outcomes(case["labels"], case["detections"])
    counts = counts_at(found, case["threshold"])

    assert [one.precision for one in counts] == pytest.approx(case["precision"], abs=1e-3)
    assert [one.recall for one in counts] == pytest.approx(case["recall"], abs=1e-3)
    assert as_matrix(confusion_at(found, case["threshold"])).tolist() == case["confusion"]
    for kind, cost in error_kinds(found).items():
        assert [cost.count, cost.ap_lost] == pytest.approx(case["errors"][kind], abs=1e-3), kind


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.4, 0.8]))
def test_right_and_wrong_are_those_of_pycocotools_among_crowds_too(seed, threshold):
    labels, detections = faulty_scenes(seed, images=6, crowds=0.2)
    dataset, answers = scored(labels, detections)
    truth = ground_truth(dataset)
    results = [
        {"image_id": n, "category_id": label + 1, "score": score, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for n, own in enumerate(detections, 1)
        for x1, y1, x2, y2, label, score in own
    ]
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.iouThrs, evaluation.params.areaRng = np.array([0.5]), [[0, 1e10]]
    evaluation.evaluate()
    expected = np.zeros((3, 3), int)
    for one in filter(None, evaluation.evalImgs):
        judged = one["dtMatches"][0, (np.array(one["dtScores"]) >= threshold) & ~one["dtIgnore"][0]]
        expected[one["category_id"] - 1] += (
            (one["gtIgnore"] == 0).sum(),
            (judged > 0).sum(),
            (judged == 0).sum(),
        )

    found = outcomes_of(dataset, answers)
    assert [[one.objects, one.right, one.wrong] for one in counts_at(found, threshold)] == expected.tolist()
    matrix = as_matrix(confusion_at(found, threshold))
    assert matrix.diagonal()[:3].tolist() == expected[:, 1].tolist()
    assert matrix[:3].sum(1).tolist() == expected[:, 0].tolist()
    assert matrix[:, :3].sum(0).tolist() == expected[:, 1:].sum(1).tolist()


def test_no_threshold_has_a_better_f1_than_the_recommended_one():
    found = outcomes(*faulty_scenes(7))
    f1 = {threshold: mean_rates(counts_at(found, threshold))["f1"] for threshold in THRESHOLDS.tolist()}
    assert f1[recommended_threshold(found)] == pytest.approx(max(f1.values()), abs=1e-3)


def test_the_threshold_lies_midway_between_the_wrong_and_the_right():
    assert recommended_threshold(outcomes([[[*BOX, 0, 0]]], [[[*BOX, 0, 0.9], [*FAR, 0, 0.31]]])) == 0.61


def test_a_given_threshold_comes_before_a_stored_one_and_that_before_the_best():
    rows = [[[*BOX, 0, 0]]], [[[*BOX, 0, 0.6], [*FAR, 0, 0.41]]]
    chosen = [analysis_of(*rows, *offers) for offers in ((0.7, 0.2), (None, 0.2), (None, None))]
    assert [(one.threshold, one.threshold_source, one.mean["f1"]) for one in chosen] == [
        (0.7, "flag", 0),
        (0.2, "weights", 66.667),
        (0.51, "these-images", 100),
    ]


@pytest.mark.parametrize(
    ("images", "stored", "is_noted"), [(100, 0.2, True), (100, 0.5, False), (9, 0.2, False)]
)
def test_a_stored_threshold_is_doubted_only_where_many_objects_show_a_better_one(images, stored, is_noted):
    rows = [[[*BOX, 0, 0]]] * images, [[[*BOX, 0, 0.6], [*FAR, 0, 0.41]]] * images
    assert bool(list(threshold_fit(analysis_of(*rows, stored=stored)))) == is_noted


def test_finding_nothing_loses_all_to_misses_and_recommends_no_threshold():
    analysis = analysis_of([[[*BOX, 0, 0]], []], [[], []])
    assert (analysis.threshold, analysis.threshold_source, analysis.best_threshold) == (0.5, "usual", None)
    assert analysis.mean == {"precision": None, "recall": 0, "f1": 0}
    assert {kind: cost.ap_lost for kind, cost in analysis.errors.items() if cost.ap_lost} == {"miss": 100}


def test_images_without_labels_count_their_wrong_detections():
    analysis = analysis_of([[]], [[[*BOX, 1, 0.9]]])
    assert (analysis.confusion, analysis.errors, analysis.mean["f1"]) == ({(None, "dog"): 1}, {}, None)


def test_planted_mistakes_are_the_only_suspects_of_a_good_detector():
    labels = [[[*BOX, n % 3, 0], [*FAR, 0, 0]] for n in range(30)]
    detections = [[[*row[:5], 0.95] for row in own] + [[300, 0, 350, 50, 1, 0.1]] for own in labels]
    assert analysis_of(labels, detections).suspects == ()

    del labels[3][1]
    labels[4][0][4] = 2
    labels[5][0][:4] = [60, 10, 160, 110]
    suspects = analysis_of(labels, detections).suspects
    assert {(one.image, one.kind, one.label, one.detected, one.annotation) for one in suspects} == {
        ("3.png", "unlabelled", None, "cat", None),
        ("4.png", "other-class", "bird", "dog", "annotation 8"),
        ("5.png", "misplaced", "bird", "bird", "annotation 10"),
    }
    assert len(suspects) == 3
