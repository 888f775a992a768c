"""The fine-tuning loop, its schedule and the run folder."""
