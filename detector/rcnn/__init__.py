"""R-CNN heads: proposals, then boxes, masks and keypoints for each region."""
