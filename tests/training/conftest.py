import pytest

from tests.support.runs import write_dataset, write_detector
from weightport.datasets.loading import training_data
from weightport.report import plots


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def train(data):
    return training_data(data).train


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing them takes longer than a tiny run does."""
    for name in ("plot_history", "plot_per_class", "plot_precision_recall"):
        monkeypatch.setattr(plots, name, lambda values, path: None)
