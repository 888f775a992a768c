# Mask R-CNN, ResNet-50 FPN, 3 classes, written by weightport.
# For MMDetection 3. To train or score, point the data loaders at your dataset.
default_scope = 'mmdet'
model = dict(
    type='MaskRCNN',
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        pad_size_divisor=32,
        pad_mask=True,
        bgr_to_rgb=False,
        mean=[102.9801, 115.9465, 122.7717],
        std=[57.0, 58.0, 59.0],
    ),
    backbone=dict(
        frozen_stages=1,
        norm_eval=True,
        type='ResNet',
        depth=50,
        norm_cfg=dict(type='BN', eps=1e-05),
        style='pytorch',
    ),
    rpn_head=dict(
        type='RPNHead',
        in_channels=8,
        anchor_generator=dict(
            type='AnchorGenerator',
            scales=[8.0],
            ratios=[0.5, 1, 2],
            strides=[4, 8, 16, 32, 64],
            center_offset=0,
        ),
        loss_cls=dict(type='CrossEntropyLoss', use_sigmoid=True),
        loss_bbox=dict(type='L1Loss'),
        feat_channels=8,
        num_convs=1,
    ),
    roi_head=dict(
        type='StandardRoIHead',
        bbox_roi_extractor=dict(
            type='SingleRoIExtractor',
            featmap_strides=[4, 8, 16, 32],
            roi_layer=dict(type='RoIAlign', output_size=7, sampling_ratio=0, aligned=True),
            out_channels=8,
        ),
        bbox_head=dict(
            type='ConvFCBBoxHead',
            num_classes=3,
            bbox_coder=dict(type='DeltaXYWHBBoxCoder', target_stds=[0.1, 0.1, 0.2, 0.2]),
            loss_bbox=dict(type='L1Loss'),
            num_shared_fcs=2,
            reg_class_agnostic=False,
            in_channels=8,
            roi_feat_size=7,
            num_shared_convs=0,
            conv_out_channels=256,
            fc_out_channels=8,
        ),
        mask_roi_extractor=dict(
            type='SingleRoIExtractor',
            featmap_strides=[4, 8, 16, 32],
            roi_layer=dict(
                type='RoIAlign',
                output_size=14,
                sampling_ratio=0,
                aligned=True,
            ),
            out_channels=8,
        ),
        mask_head=dict(
            type='FCNMaskHead',
            num_convs=4,
            in_channels=8,
            conv_out_channels=8,
            num_classes=3,
            class_agnostic=False,
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(
                type='MaxIoUAssigner',
                pos_iou_thr=0.7,
                neg_iou_thr=0.3,
                min_pos_iou=0.3,
                match_low_quality=True,
            ),
            sampler=dict(
                type='RandomSampler',
                num=256,
                pos_fraction=0.5,
                add_gt_as_proposals=False,
            ),
            pos_weight=-1,
            allowed_border=-1,
        ),
        rpn_proposal=dict(
            nms_pre=2000,
            nms=dict(type='nms', iou_threshold=0.7),
            min_bbox_size=0,
            max_per_img=1000,
        ),
        rcnn=dict(
            assigner=dict(
                type='MaxIoUAssigner',
                pos_iou_thr=0.5,
                neg_iou_thr=0.5,
                min_pos_iou=0.5,
                match_low_quality=False,
            ),
            sampler=dict(
                type='RandomSampler',
                num=512,
                pos_fraction=0.25,
                add_gt_as_proposals=True,
            ),
            pos_weight=-1,
            mask_size=28,
        ),
    ),
    test_cfg=dict(
        rpn=dict(
            nms_pre=1000,
            nms=dict(type='nms', iou_threshold=0.7),
            min_bbox_size=0,
            max_per_img=20,
        ),
        rcnn=dict(
            score_thr=0.05,
            max_per_img=4,
            mask_thr_binary=0.5,
            nms=dict(type='nms', iou_threshold=0.5),
        ),
    ),
    neck=dict(
        type='FPN',
        in_channels=[256, 512, 1024, 2048],
        out_channels=8,
        num_outs=5,
    ),
)
load_from = '/stored/converted/mmdet.pth'
train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=True),
    dataset=dict(
        type='CocoDataset',
        data_root='data/coco/',
        ann_file='annotations/instances_train2017.json',
        data_prefix=dict(img='train2017/'),
        test_mode=False,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='Resize', scale=(128, 64), keep_ratio=True),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ],
        metainfo=dict(classes=('cat', 'dog', 'oiseau \xe0 t\xeate noire')),
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='CocoDataset',
        data_root='data/coco/',
        ann_file='annotations/instances_val2017.json',
        data_prefix=dict(img='val2017/'),
        test_mode=True,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(128, 64), keep_ratio=True),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(
                type='PackDetInputs',
                meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
            ),
        ],
        metainfo=dict(classes=('cat', 'dog', 'oiseau \xe0 t\xeate noire')),
    ),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='CocoDataset',
        data_root='data/coco/',
        ann_file='annotations/instances_val2017.json',
        data_prefix=dict(img='val2017/'),
        test_mode=True,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(128, 64), keep_ratio=True),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(
                type='PackDetInputs',
                meta_keys=('img_id', 'img_path', 'ori_shape', 'img_shape', 'scale_factor'),
            ),
        ],
        metainfo=dict(classes=('cat', 'dog', 'oiseau \xe0 t\xeate noire')),
    ),
)
val_evaluator = dict(
    type='CocoMetric',
    ann_file='data/coco/annotations/instances_val2017.json',
    metric=['bbox', 'segm'],
)
test_evaluator = dict(
    type='CocoMetric',
    ann_file='data/coco/annotations/instances_val2017.json',
    metric=['bbox', 'segm'],
)
train_cfg = dict(type='EpochBasedTrainLoop', max_epochs=12)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
optim_wrapper = dict(optimizer=dict(type='SGD', lr=0.02, momentum=0.9, weight_decay=0.0001))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.001, by_epoch=False, end=500),
    dict(type='MultiStepLR', milestones=[8, 11], gamma=0.1),
]
auto_scale_lr = dict(enable=True, base_batch_size=16)

# weightport: {"version": 1, "layout": "mmdet", "conventions": {"order": "BGR", "range": 255, "mean": [102.9801, 115.9465, 122.7717], "std": [57, 58, 59], "stride_in": "3x3", "padding": "symmetric", "norm_eps": 1e-05, "norm_groups": 32, "min_size": 64, "max_size": 128, "resize": "bilinear", "size_rounding": "nearest", "boxes": "continuous", "box_weights": [10, 10, 5, 5], "delta_cap": 62.5, "anchor_sizes": [32, 64, 128, 256, 512], "anchor_ratios": [0.5, 1, 2], "anchor_rounding": "none", "anchor_offset": 0, "anchor_stride": "nominal", "proposals_before_nms": 1000, "proposals_after_nms": 20, "proposal_nms": 0.7, "proposal_min_size": 0.001, "pooling": "aligned", "pooling_samples": 0, "head_order": "norm-relu", "detection_nms": 0.5, "max_detections": 4, "mask_pasting": "continuous", "keypoint_upsampling": "bilinear", "norm": "batch"}, "assumed": ["stride_in", "padding", "norm_eps", "norm_groups", "resize", "size_rounding", "boxes", "box_weights", "delta_cap", "anchor_sizes", "anchor_ratios", "anchor_rounding", "anchor_offset", "anchor_stride", "proposals_before_nms", "proposal_nms", "proposal_min_size", "pooling", "pooling_samples", "head_order", "detection_nms", "mask_pasting", "keypoint_upsampling"], "blocks": [3, 4, 6, 3], "class_names": ["cat", "dog", "oiseau \u00e0 t\u00eate noire"], "sha256": "53941b35b5fb59da5b664f5e0b0f10f5038bbfd893332ce38ceec2b8a08fb4d1"}
