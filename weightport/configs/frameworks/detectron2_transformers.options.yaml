# The arguments of ViT, SimpleFeaturePyramid and SwinTransformer on Detectron2's main branch, with their defaults.
when:
  vit:
    followed:
      model.backbone.net.window_size: 0
      model.backbone.net.window_block_indexes: []
    fixed:
      model.backbone.square_pad: &any {is: 0, as: model.backbone.square_pad}
      model.backbone.scale_factors:
        {is: [4, 2, 1, 0.5], means: a simple pyramid with other levels, refuses: heads}
      model.backbone.net.act_layer: {is: torch.nn.modules.activation.GELU, or: [torch.nn.GELU]}
      model.backbone.net.norm_layer: &layer_norm
        {is: torch.nn.modules.normalization.LayerNorm, or: [torch.nn.LayerNorm]}
      model.backbone.net.norm_layer._target_: *layer_norm
      model.backbone.net.residual_block_indexes: {is: [], means: convolutions between its blocks, refuses: body}
      model.backbone.net.use_abs_pos: true
    harmless:
      shown by the tensors:
        - model.backbone.net.img_size
        - model.backbone.net.mlp_ratio
        - model.backbone.net.qkv_bias
        - model.backbone.net.pretrain_use_cls_token
      the name of the map: [model.backbone.net.out_feature, model.backbone.in_feature]
      training: [model.backbone.net.drop_path_rate, model.backbone.net.use_act_checkpoint, model.backbone.net.rel_pos_zero_init]
  swin:
    fixed:
      model.backbone.square_pad: *any
      model.backbone.bottom_up._target_: SwinTransformer
      model.backbone.bottom_up.qk_scale: null
      model.backbone.bottom_up.ape: {is: false, means: absolute positions in a Swin, refuses: body}
      model.backbone.bottom_up.patch_norm: true
      model.backbone.bottom_up.norm_layer: *layer_norm
    harmless:
      shown by the tensors: [model.backbone.bottom_up.qkv_bias]
      read only together with ape: [model.backbone.bottom_up.pretrain_img_size]
      training:
        [model.backbone.bottom_up.*drop*_rate, model.backbone.bottom_up.frozen_stages, model.backbone.bottom_up.use_checkpoint]
  swin fpn:
    fixed:
      MODEL.FPN.IN_FEATURES: {is: [p0, p1, p2, p3], means: an FPN on other stages, refuses: heads}
