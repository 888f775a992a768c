"""Training batches: sampling, augmentation and loading."""
