"""From a file to a canonical checkpoint. Start at `opening.open_tensors`."""
