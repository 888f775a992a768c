import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import weightport
from tests.support.cli import run
from tests.support.networks import tiny_detector
from tests.support.places import RESNET50
from tests.support.trained import folded, saved, trained_arrays, without_statistics, write_photos
from weightport.detector.new_heads import with_heads
from weightport.model.modules import BatchNorm
from weightport.model.tensors import Tensor
from weightport.writing.saving import save_checkpoint


def features(state, folder):
    """Pooled res5, computed by torchvision."""
    model = torchvision.models.resnet18().eval()
    model.load_state_dict({key: torch.as_tensor(value) for key, value in state.items()})
    model.fc = torch.nn.Identity()
    pixels = torch.tensor(
        np.stack([Image.open(path).resize((224, 224)) for path in sorted(folder.iterdir())])
    )
    with torch.no_grad():
        return model((pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.226)


def test_rebuilt_statistics_load_in_torchvision_and_restore_the_features(tmp_path, photos):
    healthy = trained_arrays()
    broken = saved(without_statistics(healthy), tmp_path / "broken.pth")
    before = broken.read_bytes()

    result = run("repair", broken, "--calib", write_photos(tmp_path / "more", 16), "-o", tmp_path / "out.pth")

    assert result.exit_code == 0
    assert "RMS before" in result.stdout
    assert "converting again from it is better" in result.stdout
    assert broken.read_bytes() == before
    repaired = torch.load(tmp_path / "out.pth")
    assert torch.equal(repaired["layer3.0.bn1.weight"], torch.tensor(healthy["layer3.0.bn1.weight"]))
    for key in "bn1.running_var", "layer2.0.bn1.running_var":
        live = healthy[key] > 1e-3
        assert 0.5 < np.median(repaired[key].numpy()[live] / healthy[key][live]) < 2
    assert torch.cosine_similarity(features(repaired, photos), features(healthy, photos)).mean() > 0.5
    assert weightport.verify(tmp_path / "out.pth", calib=photos, images=2).ok


def test_verify_does_not_confirm_what_a_repair_assumed(tmp_path, photos):
    broken = saved(without_statistics(trained_arrays(RESNET50)), tmp_path / "broken.pth")
    wrong = {"stride_in": "1x1"}
    done = weightport.repair(broken, calib=photos, output=tmp_path / "out.pth", conventions=wrong)
    moved = weightport.convert(done.outputs[0], "detectron2-pkl", tmp_path / "moved.pkl").outputs[0]
    result = weightport.verify(moved, calib=photos, images=2)
    unchecked = {skip.check for skip in result.not_checked if "`repair`" in skip.reason}
    assert unchecked == {"input-scale", "stride-placement", "statistics-mismatch"}


def test_swapped_statistics_are_put_back_exactly(tmp_path, photos):
    healthy, mean, var = trained_arrays(), "layer2.0.bn2.running_mean", "layer2.0.bn2.running_var"
    broken = saved(healthy | {mean: healthy[var], var: healthy[mean]}, tmp_path / "broken.pth")
    result = weightport.repair(broken, calib=photos, output=tmp_path / "out.pth")
    repaired = torch.load(result.outputs[0])
    assert result.norms == ("layer2.0.bn2.weight",)
    assert all(np.array_equal(repaired[key], healthy[key]) for key in healthy if "tracked" not in key)


def test_healthy_folded_norms_are_not_ruined(tmp_path, photos):
    path = saved(without_statistics(folded(trained_arrays())), tmp_path / "folded.pth")
    with pytest.raises(weightport.WeightportError, match="has not lost any norm statistics"):
        weightport.repair(path, calib=photos, output=tmp_path / "out.pth")
    assert list(tmp_path.iterdir()) == [path]


def test_statistics_are_not_measured_on_an_input_known_to_be_wrong(tmp_path, photos):
    healthy, var = trained_arrays(), "layer2.0.bn2.running_var"
    path = saved(healthy | {var: -healthy[var]}, tmp_path / "broken.pth")
    with pytest.raises(weightport.ChecksFailed, match="--input imagenet"):
        weightport.repair(path, calib=photos, output=tmp_path / "out.pth", input="raw")
    assert list(tmp_path.iterdir()) == [path]


def config_with_stride_in_1x1(path):
    path.write_text(
        "INPUT: {FORMAT: RGB}\n"
        "MODEL:\n"
        "  META_ARCHITECTURE: GeneralizedRCNN\n"
        "  PIXEL_MEAN: [123.675, 116.28, 103.53]\n"
        "  PIXEL_STD: [58.395, 57.12, 57.375]\n"
        "  RESNETS: {STRIDE_IN_1X1: true}\n"
    )
    return path


def test_statistics_are_not_measured_with_a_stride_known_to_be_wrong(tmp_path, photos):
    path = saved(without_statistics(trained_arrays(RESNET50)), tmp_path / "broken.pth")
    config, output = config_with_stride_in_1x1(tmp_path / "mine.yaml"), tmp_path / "out.pth"
    with pytest.raises(weightport.ChecksFailed, match="STRIDE_IN_1X1") as stop:
        weightport.repair(path, calib=photos, output=output, config=config, conventions={"stride_in": "3x3"})
    assert [found.rule for found in stop.value.findings] == ["stride-placement"]
    assert not output.exists()


def test_a_doubtful_stride_and_a_misleading_ending_are_reported(tmp_path, photos, monkeypatch):
    monkeypatch.setattr("weightport.diagnosis.rebuilding._FEWEST_VIEWS", 1)
    path = saved(without_statistics(trained_arrays(RESNET50)), tmp_path / "broken.pth")
    config = config_with_stride_in_1x1(tmp_path / "mine.yaml")
    result = weightport.repair(path, calib=photos, output=tmp_path / "out.pkl", config=config)
    warned = {found.rule for found in result.findings if found.severity == "warning"}
    assert {"stride-placement", "misleading-ending"} <= warned


def test_a_norm_that_is_never_run_is_not_passed_off_as_repaired(tmp_path, photos):
    detector = with_heads(tiny_detector(), classes=3, heads=("depth", "voxel")).checkpoint
    ones = np.ones(256, np.float32)
    negative = BatchNorm(*map(Tensor.of, (ones, ones, -ones, -ones)))
    damaged = {f"voxel.conv{number}.norm": negative for number in range(1, 5)}
    path = tmp_path / "broken.safetensors"
    save_checkpoint(detector.with_modules(damaged), "safetensors", path)
    with pytest.raises(weightport.WeightportError, match=r"voxel\.conv1\.norm.* cannot be measured"):
        weightport.repair(path, calib=photos, output=tmp_path / "out.safetensors")
    assert list(tmp_path.iterdir()) == [path]


def test_the_input_is_never_the_output(tmp_path, photos):
    path = saved(without_statistics(trained_arrays()), tmp_path / "broken.pth")
    result = run("repair", path, "--calib", photos, "-o", path, "--force")
    assert (result.exit_code, "inputs are never changed" in result.output) == (2, True)
