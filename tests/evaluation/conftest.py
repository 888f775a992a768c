import pytest

from tests.support.runs import write_dataset, write_detector


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path):
    """Drawing the plots takes longer than the rest of a tiny evaluation."""
    monkeypatch.chdir(tmp_path)
    for name in ("plot_history", "plot_per_class", "plot_precision_recall"):
        monkeypatch.setattr(f"weightport.report.plots.{name}", lambda values, path: None)
