"""From a canonical checkpoint to a file and its config. Start at `saving.save_checkpoint`."""
