"""The fine-tuning loop, its schedule, the run folder and evaluation."""
