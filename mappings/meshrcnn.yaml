version: 2
title: Mesh R-CNN
extends: detectron2
format: meshrcnn-pth
config: meshrcnn
container: {format: torch}
signs: ["config:meshrcnn"]
accepts: {neck: [fpn], heads: [box, mask, depth, voxel, mesh]}
modules:
  depth.fc{i}: roi_heads.z_head.z_fc{i}
  depth.output: roi_heads.z_head.z_pred
  voxel.conv{i}: roi_heads.voxel_head.voxel_fcn{i}
  voxel.deconv: roi_heads.voxel_head.deconv
  voxel.logits: roi_heads.voxel_head.predictor
  mesh.{b}.bottleneck: roi_heads.mesh_head.stages.{b}.bottleneck
  mesh.{b}.graph{i}.own: roi_heads.mesh_head.stages.{b}.gconvs.{i-1}.w0
  mesh.{b}.graph{i}.neighbours: roi_heads.mesh_head.stages.{b}.gconvs.{i-1}.w1
  mesh.{b}.offset: roi_heads.mesh_head.stages.{b}.verts_offset
conventions: {pooling: unaligned, pooling_samples: 2}
settings:
  pooling:
    key:
      - MODEL.ROI_BOX_HEAD.POOLER_TYPE
      - MODEL.ROI_MASK_HEAD.POOLER_TYPE
      - MODEL.ROI_Z_HEAD.POOLER_TYPE
      - MODEL.ROI_VOXEL_HEAD.POOLER_TYPE
      - MODEL.ROI_MESH_HEAD.POOLER_TYPE
    values: {aligned: ROIAlignV2, unaligned: ROIAlign, max: ROIPool}
    default: ROIAlignV2
  pooling_samples:
    key:
      - MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO
      - MODEL.ROI_MASK_HEAD.POOLER_SAMPLING_RATIO
      - MODEL.ROI_Z_HEAD.POOLER_SAMPLING_RATIO
      - MODEL.ROI_VOXEL_HEAD.POOLER_SAMPLING_RATIO
      - MODEL.ROI_MESH_HEAD.POOLER_SAMPLING_RATIO
    default: 0
