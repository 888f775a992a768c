from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from tests.support.networks import tiny_detector
from weightport.detector.new_heads import with_heads
from weightport.evaluation.class_matching import in_detector_order
from weightport.evaluation.detections import ImageDetections
from weightport.evaluation.scoring import score, tasks_of
from weightport.model.errors import ChecksFailed
from weightport.training.history import History

TASKS = ("box", "mask", "keypoint")


def truth_as_answers(dataset, change=lambda answer: answer):
    answers = []
    for index in range(len(dataset)):
        objects = dataset.objects_of(index)
        masks = [coco_mask.encode(np.asfortranarray(plane, np.uint8)) for plane in dataset.masks_of(index)]
        scores = np.full(len(objects), 0.9)
        answers.append(
            change(ImageDetections(index, objects.boxes, scores, objects.labels, masks, objects.keypoints))
        )
    return answers


def test_the_truth_scores_100_and_a_class_without_examples_has_no_score(train):
    scores = score(train, truth_as_answers(train), TASKS)

    assert [scores.metrics[task]["AP"] for task in TASKS] == [100, 100, 100]
    assert scores.per_class["box"] == {"cat": 100, "dog": 100, "bird": None}
    assert scores.metrics["box"]["APl"] is None


def test_boxes_that_overlap_by_0_72_pass_five_of_the_ten_thresholds(train):
    def narrowed(answer):
        boxes = answer.boxes.copy()
        boxes[:, 2] = boxes[:, 0] + 0.72 * (boxes[:, 2] - boxes[:, 0])
        return replace(answer, boxes=boxes)

    metrics = score(train, truth_as_answers(train, narrowed), TASKS).metrics

    assert [metrics["box"][name] for name in ("AP", "AP50", "AP75")] == [50, 100, 0]
    assert metrics["mask"]["AP"] == 100


def test_keypoints_are_judged_by_the_dataset_s_own_sigmas(train):
    answers = truth_as_answers(
        train, lambda answer: replace(answer, keypoints=answer.keypoints + np.array([3, 0, 0]))
    )

    strict, lenient = (
        score(replace(train, skeleton=replace(train.skeleton, sigmas=(sigma,) * 5)), answers, ["keypoint"])
        for sigma in (0.01, 0.5)
    )

    assert (strict.metrics["keypoint"]["AP"], lenient.metrics["keypoint"]["AP"]) == (0, 100)


def test_a_detector_with_voxels_and_no_mesh_head_gives_meshes_too():
    cubes_only = with_heads(tiny_detector(), classes=3, heads=("depth", "voxel")).checkpoint

    assert tasks_of(cubes_only) == ("box", "mesh")


def test_finding_nothing_scores_0(train):
    nothing = [
        ImageDetections(index, np.zeros((0, 4)), np.zeros(0), np.zeros(0)) for index in range(len(train))
    ]

    metrics = score(train, nothing, TASKS).metrics

    assert [metrics[task]["AP"] for task in TASKS] == [0, 0, 0]


def test_nothing_to_find_is_no_score_and_does_not_spoil_later_ones(train):
    bare = train.with_objects(np.zeros(0, int))
    undefined, perfect = (score(dataset, truth_as_answers(dataset), ["box"]) for dataset in (bare, train))
    history, chosen = History(), []

    for scores in (undefined, perfect, undefined):
        history.add_step({"class": 1})
        history.close_row(0, 0.1)
        chosen.append(history.add_evaluation(scores.metrics, scores.per_class, "box"))

    assert undefined.metrics["box"]["AP"] is None
    assert (chosen, history.best_step) == ([True, True, False], 2)


def test_a_right_mask_of_an_object_annotated_without_one_is_no_mistake(train):
    partly = train.with_values("masks", np.array([0]), None)

    assert score(partly, truth_as_answers(train), ["mask"]).metrics["mask"]["AP"] == 100


def test_classes_are_matched_by_name_whatever_their_order_and_case(train):
    detector = replace(tiny_detector(), class_names=("Dog", "horse", "cat"))

    matched, findings = in_detector_order(train, detector)

    assert matched.classes[:3] == ("dog", "horse", "cat")
    assert (matched.class_ids[0], matched.class_ids[2], findings) == (7, 3, [])


@pytest.mark.parametrize(
    ("names", "severity", "words"),
    [
        ((), "note", "by position"),
        (("a", "b", "c"), "warning", "by position"),
        (("cat", "x", "y"), "warning", "scores 0"),
    ],
)
def test_classes_that_cannot_be_matched_by_name_are_pointed_out(train, names, severity, words):
    _, (finding,) = in_detector_order(train, replace(tiny_detector(), class_names=names))

    assert finding.severity == severity
    assert words in finding.message


def test_another_count_of_unnamed_classes_is_an_error(train):
    with pytest.raises(ChecksFailed, match="predicts 3 classes, but the dataset has 4"):
        in_detector_order(train.with_classes(["fish"]), replace(tiny_detector(), class_names=()))


@pytest.mark.parametrize(("prefix", "severity"), [("point ", "warning"), ("", "note")])
def test_keypoints_that_are_matched_by_position_are_pointed_out(train, prefix, severity):
    names = tuple(f"{prefix}{k + 1}" for k in range(len(train.skeleton.names)))
    detector = replace(tiny_detector(heads=("keypoint",)), class_names=train.classes, keypoint_names=names)

    _, (finding,) = in_detector_order(train, detector)

    assert (finding.rule, finding.severity) == ("class-names", severity)
    assert finding.items[0] == f"{names[0]} is taken for {train.skeleton.names[0]}"


@pytest.mark.parametrize("spelt", [str, str.upper])
def test_keypoints_are_matched_by_name(train, spelt):
    names = tuple(map(spelt, train.skeleton.names[::-1]))
    backwards = replace(tiny_detector(heads=("keypoint",)), keypoint_names=names)

    matched, _ = in_detector_order(train, backwards)

    np.testing.assert_array_equal(matched.objects.keypoints, train.objects.keypoints[:, ::-1])
    assert matched.skeleton.sigmas == train.skeleton.sigmas[::-1]
    assert set(map(frozenset, matched.skeleton.flip_pairs)) == set(map(frozenset, train.skeleton.flip_pairs))
