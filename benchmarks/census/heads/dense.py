"""The last layers of one-stage heads, in each framework's names."""

GAINS = {
    # These deltas are used as they are, and large ones push every box off the image.
    r"^(head\.bbox_pred|bbox_head\.retina_reg|head\.regression_head\.bbox_reg)\.weight$": 0.3,
    # The best of a million sigmoids would all be 1.
    r"^(head\.cls_score|bbox_head\.(retina|conv)_cls|head\.classification_head\.cls_logits)\.weight$": 0.4,
}
