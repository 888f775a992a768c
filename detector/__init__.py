"""R-CNN detectors that compute as their conventions say."""
