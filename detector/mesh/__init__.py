"""What Mesh R-CNN adds to Mask R-CNN: the depth, voxel and mesh heads."""
