"""`verify --against`: a converted file beside its source."""
