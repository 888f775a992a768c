from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.transforms import v2

from tests.support.runs import job_for, settings_for
from weightport import WeightportError, finetune
from weightport.batches import examples
from weightport.batches.augmentation import recoloured, turned
from weightport.batches.examples import load_example
from weightport.batches.presets import PRESETS, Colour, presets_in
from weightport.batches.sampler import Pick, Sampler, canvas_of
from weightport.detector.structures import Target
from weightport.model.conventions import Conventions
from weightport.training.augment_choice import checked_presets

sizes = st.tuples(st.integers(1, 3000), st.integers(1, 3000))


@given(st.lists(st.sampled_from(PRESETS), min_size=1))
def test_presets_are_read_in_any_order_and_case(names):
    assert presets_in(" , ".join(names).upper()) == tuple(name for name in PRESETS if name in names)


@pytest.mark.parametrize("text", ["", "mosaic", "none,scale", "scale;colour", True])
def test_an_unknown_preset_is_refused_before_anything_is_read(text):
    with pytest.raises(WeightportError, match="--augment cannot be") as refusal:
        finetune("no.pth", "nowhere", augment=text)
    assert "scale, colour, overhead" in refusal.value.findings[0].remedy


def test_the_american_spelling_is_stored_as_the_usual_one(train):
    assert settings_for(train, augment="color,scale").augment == "scale,colour"


@pytest.mark.parametrize("preset", ["scale", "overhead"])
def test_meshes_refuse_what_would_move_the_camera(preset):
    assert checked_presets("colour", "mesh") == "colour"
    with pytest.raises(WeightportError, match="poses"):
        checked_presets(f"colour,{preset}", "mesh")


@given(sizes, st.sampled_from([0, 256]), st.integers(0, 1000))
def test_augmenting_changes_neither_the_order_nor_the_largest_size(stored, tile, step):
    plain = Sampler((stored,) * 3, 2, 240, 400, tile=tile)
    for before, after in zip(plain.picks(step), replace(plain, presets=PRESETS).picks(step), strict=True):
        assert (after.index, after.flipped, after.seed) == (before.index, before.flipped, before.seed)
        assert max(after.shape) <= (tile or max(before.shape))
        assert all(0 < cut <= whole for cut, whole in zip(after.crop or stored, stored, strict=True))


def test_zooms_span_their_range_and_every_orientation_comes_up_without_padding():
    sampler = Sampler(((480, 640),) * 8, 2, 240, 400, presets=("scale", "overhead"))
    steps = [sampler.picks(step) for step in range(300)]
    zooms = [pick.shape[1] / (pick.crop or (480, 640))[1] * 2 for picks in steps for pick in picks]

    assert (min(zooms), np.median(zooms), max(zooms)) == pytest.approx((1 / 1.5, 1, 1.5), abs=0.04)
    assert len({(pick.flipped, pick.turns) for picks in steps for pick in picks}) == 8
    assert max(np.prod(canvas_of(picks)) for picks in steps) == 240 * 320


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turn_is_torchvisions_rotation(turns):
    image, masks = torch.rand(3, 6, 10), torch.rand(2, 6, 10) > 0.5
    boxes = torch.tensor([[1.0, 2, 4, 5], [0, 0, 10, 1]])
    rotate = v2.RandomRotation((90 * turns, 90 * turns), expand=True)
    stated = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(6, 10))

    ours, target = turned(image, Target(boxes, torch.zeros(2), masks=masks, ignored=boxes), turns)

    theirs = rotate(tv_tensors.Image(image), stated, tv_tensors.Mask(masks))
    for found, expected in zip((ours, target.boxes, target.masks), theirs, strict=True):
        torch.testing.assert_close(found, expected.as_subclass(torch.Tensor))
    assert torch.equal(target.ignored, target.boxes)


@pytest.mark.parametrize("mask_pixels", [2**26, 0], ids=["planes", "windows"])
def test_boxes_and_masks_stay_on_their_objects(data, monkeypatch, mask_pixels):
    monkeypatch.setattr(examples, "_MOST_MASK_PIXELS", mask_pixels)
    job, seen = job_for(data, task="mask", image_size=160, augment="scale,overhead"), 0
    for pick in (pick for step in range(20) for pick in job.sampler.picks(step)):
        example = job.example(pick)
        target = example.target
        assert example.image.shape[1:] == pick.turned_shape
        for row, label in enumerate(target.classes):
            ys, xs = torch.nonzero(example.image[label] > 172).T
            painted = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).float()
            ys, xs = torch.nonzero(target.masks[row]).T
            masked = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]).float()
            if target.mask_windows is not None:
                near, far = target.mask_windows[row].reshape(2, 2)
                masked = (near + masked.reshape(2, 2) * (far - near) / target.masks.shape[-1]).ravel()
                # A window's margin shows how the object goes on beyond a crop.
                masked = masked.clamp(min=0).minimum(torch.tensor(pick.turned_shape[::-1] * 2))
            torch.testing.assert_close(target.boxes[row], painted, atol=1.5, rtol=0)
            torch.testing.assert_close(masked, painted, atol=2.5, rtol=0)
            seen += 1
    assert seen > 40


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_left_eye_stays_left_of_the_face_in_every_orientation(train, flipped, turns):
    pick = Pick(0, (80, 120), flipped, 0, turns=turns)
    target = load_example(train, pick, "keypoint", Conventions()).target
    nose, left, right = target.keypoints[0, :3, :2]
    (ax, ay), (bx, by) = left - nose, right - nose

    assert ax * by - ay * bx < 0  # as it is in the stored image
    assert ((target.boxes[0, :2] < nose) & (nose < target.boxes[0, 2:])).all()


def test_an_unlabelled_keypoint_stays_unlabelled():
    target = Target(torch.zeros(1, 4), torch.zeros(1), keypoints=torch.tensor([[[0.0, 0, 0], [1, 2, 2]]]))
    assert turned(torch.zeros(3, 4, 8), target, 1)[1].keypoints.tolist() == [[[0, 0, 0], [2, 7, 2]]]


def test_colours_change_as_with_torchvisions_jitter():
    image, colour = torch.rand(3, 8, 8), Colour(1.2, 0.8, 1.1, -0.02)
    expected = image
    for name, value in colour._asdict().items():
        expected = v2.ColorJitter(**{name: (value, value)})(expected)
    torch.testing.assert_close(recoloured(image * 255, colour), expected * 255, atol=1e-3, rtol=0)


@pytest.mark.parametrize("bands", [1, 4, 13])
def test_other_bands_change_in_brightness_and_in_contrast_about_their_own_mean(bands):
    image = torch.tensor([[40.0, 60]]) + 5 * torch.arange(bands)[:, None, None]
    expected = torch.tensor([[90.0, 110]]) + 10 * torch.arange(bands)[:, None, None]
    torch.testing.assert_close(recoloured(image, Colour(2, 0.5, 0, 0.5)), expected)
