"""3-D annotations: mesh and voxel files, training targets, and measuring how well a pose fits."""
