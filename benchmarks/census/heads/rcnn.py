"""The last layers of an R-CNN, in each framework's names."""

GAINS = {
    # These deltas are used as they are, and large ones push every proposal off the image.
    r"(rpn_head\.anchor_deltas|rpn_head\.rpn_reg|rpn\.head\.bbox_pred)\.weight$": 0.2,
    # Even scores over 80 classes would all be below the threshold.
    r"(box_predictor(\.\d)?\.cls_score|bbox_head(\.\d)?\.fc_cls)\.weight$": 2.5,
}
