# Defaults are those of meshrcnn/config/config.py.
includes: [detectron2]
harmless:
  logging: [MODEL.VIS_MINIBATCH]
  losses and initialisation:
    - MODEL.ROI_Z_HEAD.Z_REG_WEIGHT
    - MODEL.ROI_MESH_HEAD.*_NUM_SAMPLES
    - MODEL.ROI_MESH_HEAD.GT_COORD_THRESH
    - MODEL.ROI_MESH_HEAD.GRAPH_CONV_INIT
fixed:
  MODEL.ROI_Z_HEAD.NAME: FastRCNNFCHead
  MODEL.ROI_VOXEL_HEAD.NAME: VoxelRCNNConvUpsampleHead
when:
  fpn:
    fixed:
      MODEL.ROI_HEADS.NAME: {is: MeshRCNNROIHeads, or: [StandardROIHeads], default: Res5ROIHeads}
  depth:
    fixed:
      MODEL.ROI_HEADS.NAME: &heads {is: MeshRCNNROIHeads, default: Res5ROIHeads}
  voxel MODEL.VOXEL_ON=True:
    fixed:
      MODEL.ROI_HEADS.NAME: *heads
      MODEL.ROI_VOXEL_HEAD.CUBIFY_THRESH: {is: 0.2, default: 0.0, means: a value other than 0.2, refuses: heads}
  voxel mesh MODEL.VOXEL_ON=True:
    unused: [MODEL.ROI_MESH_HEAD.ICO_SPHERE_LEVEL]
    fixed:
      MODEL.ROI_MESH_HEAD.NAME:
        {is: MeshRCNNGraphConvHead, means: a value other than MeshRCNNGraphConvHead, refuses: heads}
      MODEL.ROI_MESH_HEAD.POOLER_RESOLUTION: {is: 14, means: a value other than 14, refuses: heads}
  mesh not-voxel:
    # Such a model is converted and never run. The config that is written for it lacks these.
    fixed:
      MODEL.ROI_MESH_HEAD.NAME: MeshRCNNGraphConvHead
      MODEL.ROI_MESH_HEAD.POOLER_RESOLUTION: 14
      MODEL.ROI_MESH_HEAD.ICO_SPHERE_LEVEL: {is: -1, means: the sphere that each mesh starts from}
  not-depth:
    unused: [MODEL.ROI_Z_HEAD.*]
  not-voxel:
    unused: [MODEL.ROI_VOXEL_HEAD.*]
  not-mesh:
    unused: [MODEL.ROI_MESH_HEAD.*]
