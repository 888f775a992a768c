import math
import multiprocessing
import os
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.runs import job_for
from weightport.batches.examples import load_example, sample_examples
from weightport.batches.prefetch import prefetched
from weightport.batches.sampler import Pick, Sampler, part_of
from weightport.model.conventions import Conventions

shapes = st.lists(st.sampled_from([(480, 640), (640, 480), (500, 500)]), min_size=1, max_size=30).map(tuple)


@given(shapes, st.integers(1, 9), st.integers(0, 2**63 - 1), st.integers(0, 3))
def test_an_epoch_holds_every_image_in_full_batches(shapes, batch_size, seed, epoch):
    order, steps = Sampler(shapes, batch_size, 240, 400, seed), math.ceil(len(shapes) / batch_size)
    batches = [order.picks(epoch * steps + step) for step in range(steps)]

    assert {len(batch) for batch in batches} == {batch_size}
    assert {pick.index for batch in batches for pick in batch} == set(range(len(shapes)))
    mixed = [batch for batch in batches if len({pick.shape[0] > pick.shape[1] for pick in batch}) > 1]
    assert len(mixed) <= 1


@given(shapes, st.integers(0, 100), st.integers(0, 1000))
def test_a_step_does_not_depend_on_the_steps_asked_for_before(shapes, seed, step):
    used = Sampler(shapes, 2, 240, 400, seed, smallest_scale=0.7)
    for other in (step + 50, 0, step + 1):
        used.picks(other)

    assert used.picks(step) == replace(used).picks(step)


def test_seeds_and_epochs_give_other_orders_and_half_the_images_are_mirrored():
    def picks(seed, epoch):
        return Sampler(((480, 640),) * 200, 200, 240, 400, seed).picks(epoch)

    orders = {tuple(pick.index for pick in picks(seed, epoch)) for seed in (0, 1) for epoch in (0, 1)}

    assert len(orders) == 4
    assert 80 < sum(pick.flipped for pick in picks(0, 0)) < 120
    assert {pick.shape for pick in picks(0, 0)} == {(240, 320)}


def test_a_smallest_scale_varies_the_size_from_step_to_step(data):
    order = job_for(data, image_size=100, smallest_scale=0.8).sampler

    sides = [{min(pick.shape) for pick in order.picks(step)} for step in range(200)]

    assert {len(of_step) for of_step in sides} == {1}
    assert (min(set.union(*sides)), max(set.union(*sides))) == (80, 100)


def test_shares_of_a_batch_make_up_the_batch():
    assert [part_of(range(5), number, 3) for number in range(3)] == [[0, 3], [1, 4], [2]]


@pytest.mark.parametrize("flipped", [False, True])
def test_box_and_mask_stay_on_the_object_in_the_image(train, flipped):
    example = load_example(train, Pick(0, (160, 240), flipped, 0), "mask", Conventions())

    painted = example.image[0].numpy() > 172  # halfway between the brightest noise and the object
    rows, columns = np.flatnonzero(painted.any(1)), np.flatnonzero(painted.any(0))
    assert example.target.boxes.tolist() == [[columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]]
    assert (example.target.masks[0].numpy() != painted).sum() <= 4  # the corners


def test_a_mirrored_left_eye_is_a_right_eye(train):
    plain, mirrored = (
        load_example(train, Pick(0, (80, 120), flipped, 0), "keypoint", Conventions()).target.keypoints[0]
        for flipped in (False, True)
    )

    assert train.skeleton.names[1:3] == ("left_eye", "right_eye")
    np.testing.assert_allclose(mirrored[2], [120 - plain[1, 0], plain[1, 1], 2], atol=1e-4)
    np.testing.assert_allclose(mirrored[0], [120 - plain[0, 0], plain[0, 1], 2], atol=1e-4)


def test_a_crowd_is_ignored_and_not_learnt(train):
    rows = np.arange(len(train.objects))[train.rows_of(1)]
    crowded = train.with_values("crowd", rows[:1], True)

    target = load_example(crowded, Pick(1, (80, 120), False, 0), "box", Conventions()).target

    assert target.ignored.tolist() == train.objects.boxes[rows[:1]].tolist()
    assert target.boxes.tolist() == train.objects.boxes[rows[1:]].tolist()


def test_a_sample_of_a_small_dataset_repeats_no_image(train):
    assert sorted(
        example.pick.index for example in sample_examples(train, "box", Conventions(min_size=64))
    ) == [0, 1, 2, 3, 4]


def test_loaders_are_never_forked_so_none_can_inherit_cuda():
    def where(key):
        return key, os.getpid(), threading.current_thread() is threading.main_thread()

    assert list(prefetched(where, range(9), workers=3)) == [(key, os.getpid(), False) for key in range(9)]
    assert multiprocessing.active_children() == []


def test_a_loader_s_error_reaches_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(prefetched(lambda key: 1 / key, [2, 1, 0, 3], workers=2))
