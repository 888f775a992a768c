"""Passes: functions from a checkpoint to a changed one, such as folding norms. They compute in float64."""
