"""Named tensors to a canonical checkpoint, and back."""
