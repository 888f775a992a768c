from tests.training.conftest import data, no_plots, weights  # noqa: F401
