"""`finetune --head`."""

import pytest

import weightport
from tests.support.one_stage import tiny_one_stage
from tests.support.runs import QUICK, write_dataset, write_detector
from weightport.reading.opening import open_checkpoint


def test_a_task_that_the_head_cannot_learn_is_refused_before_the_data_is_read(tmp_path):
    start, output = write_detector(tmp_path / "start.safetensors"), tmp_path / "run"
    with pytest.raises(weightport.WeightportError, match=r"(?s)retinanet head cannot learn.*--head faster"):
        weightport.finetune(start, tmp_path / "absent", head="retinanet", task="mask", output=output)
    assert not output.exists()


@pytest.mark.parametrize("head", ["retinanet", "fcos"])
def test_a_one_stage_detector_keeps_its_head_and_learns_the_boxes_of_a_dataset_with_masks(head, tmp_path):
    start = write_detector(tmp_path / "start.safetensors", tiny_one_stage(head, prior=1, max_detections=5))
    write_dataset(tmp_path / "data")
    trained = weightport.finetune(start, tmp_path / "data", output=tmp_path / "run", **QUICK)
    before, after = (open_checkpoint(path).checkpoint for path in (start, trained.last))
    assert (list(trained.metrics), after.architecture) == (["box"], before.architecture)
    head_layers = after.only("dense").modules
    assert all(
        (m.weight.load() != before.modules[name].weight.load()).any() for name, m in head_layers.items()
    )
