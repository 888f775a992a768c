"""The test-time graph of an mx-rcnn network, as the JSON that MXNet loads."""

import json
from typing import Any

from weightport.configs.frameworks.limits import rcnn_of
from weightport.configs.settings import SINGLE_STRIDE
from weightport.model.checkpoint import Checkpoint
from weightport.model.families.rcnn import Rcnn


def symbol_json(checkpoint: Checkpoint) -> str:
    """A detector takes `data` and `im_info` and gives proposals, scores and deltas for one image."""
    symbol = _Symbol(checkpoint)
    outputs = symbol.network()
    document = {
        "nodes": symbol.nodes,
        "arg_nodes": [index for index, node in enumerate(symbol.nodes) if node["op"] == "null"],
        "heads": [[output, 0, 0] for output in outputs],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    return json.dumps(document, indent=1) + "\n"


class _Symbol:
    """Each method adds nodes and returns the index of the last."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._is_vgg = checkpoint.architecture.body.NAME == "vgg"
        self._slots = checkpoint.architecture.slots
        self.nodes: list[dict[str, Any]] = []

    def network(self) -> list[int]:
        features = self._body(self._node("null", "data"))
        if head := rcnn_of(self._checkpoint):
            return self._detector(features, head)
        if self._is_vgg and "top.fc1" not in self._checkpoint.modules:
            return [features]
        top = self._top(self._pool(features, "pool5", 2) if self._is_vgg else features)
        if "classifier" not in self._checkpoint.modules:
            return [top]
        return [
            self._node("softmax", "prob", self._linear(top, "fc8" if self._is_vgg else "fc1", "classifier"))
        ]

    def _node(self, kind: str, name: str, *inputs: int, leaves: tuple[str, ...] = (), **settings: Any) -> int:
        links = [*inputs, *(self._node("null", f"{name}_{leaf}") for leaf in leaves)]
        node: dict[str, Any] = {"op": kind, "name": name, "inputs": [[link, 0, 0] for link in links]}
        self.nodes.append(
            node | ({"attrs": {key: str(value) for key, value in settings.items()}} if settings else {})
        )
        return len(self.nodes) - 1

    def _layer(self, kind: str, x: int, name: str, module: str, **settings: Any) -> int:
        has_bias = self._checkpoint.modules[module].bias is not None
        return self._node(
            kind, name, x, leaves=("weight", "bias")[: 1 + has_bias], no_bias=not has_bias, **settings
        )

    def _conv(self, x: int, name: str, module: str, stride: int = 1) -> int:
        outputs, _, side, _ = self._checkpoint.modules[module].weight.shape
        window = {"kernel": (side, side), "stride": (stride, stride), "pad": (side // 2, side // 2)}
        return self._layer("Convolution", x, name, module, num_filter=outputs, **window)

    def _linear(self, x: int, name: str, module: str) -> int:
        return self._layer("FullyConnected", x, name, module, num_hidden=self._slots[module].outputs)

    def _norm(self, x: int, name: str, fix_gamma: bool = False) -> int:
        leaves, eps = ("gamma", "beta", "moving_mean", "moving_var"), self._checkpoint.conventions.norm_eps
        return self._node(
            "BatchNorm", name, x, leaves=leaves, eps=eps, fix_gamma=fix_gamma, use_global_stats=True
        )

    def _relu(self, x: int) -> int:
        return self._node("Activation", f"{self.nodes[x]['name']}_relu", x, act_type="relu")

    def _pool(self, x: int, name: str, side: int) -> int:
        return self._node(
            "Pooling", name, x, pool_type="max", kernel=(side, side), stride=(2, 2), pad=(side % 2,) * 2
        )

    def _body(self, x: int) -> int:
        """Down to stride 16."""
        if self._is_vgg:
            for stage, count in enumerate(self._checkpoint.architecture.body.blocks, 1):
                x = self._pool(x, f"pool{stage - 1}", 2) if stage > 1 else x
                for block in range(count):
                    x = self._relu(self._conv(x, f"conv{stage}_{block + 1}", f"vgg{stage}.{block}"))
            return x
        x = self._conv(self._norm(x, "bn_data", fix_gamma=True), "conv0", "stem", 2)
        x = self._pool(self._relu(self._norm(x, "bn0")), "pool0", 3)
        return self._stage(self._stage(self._stage(x, 2), 3), 4)

    def _stage(self, x: int, stage: int) -> int:
        for block in range(self._checkpoint.architecture.body.blocks[stage - 2]):
            unit, ours = f"stage{stage - 1}_unit{block + 1}", f"res{stage}.{block}"
            stride = 2 if block == 0 and stage > 2 else 1
            activated = self._relu(self._norm(x, f"{unit}_bn1"))
            y = self._conv(activated, f"{unit}_conv1", f"{ours}.conv1")
            y = self._conv(self._relu(self._norm(y, f"{unit}_bn2")), f"{unit}_conv2", f"{ours}.conv2", stride)
            y = self._conv(self._relu(self._norm(y, f"{unit}_bn3")), f"{unit}_conv3", f"{ours}.conv3")
            if f"{ours}.shortcut" in self._checkpoint.modules:
                x = self._conv(activated, f"{unit}_sc", f"{ours}.shortcut", stride)
            x = self._node("elemwise_add", f"{unit}_plus", y, x)
        return x

    def _top(self, x: int) -> int:
        if self._is_vgg:
            return self._relu(self._linear(self._relu(self._linear(x, "fc6", "top.fc1")), "fc7", "top.fc2"))
        x = self._relu(self._norm(self._stage(x, 5), "bn1"))
        return self._node("Pooling", "pool1", x, pool_type="avg", global_pool=True, kernel=(7, 7))

    def _detector(self, features: int, head: Rcnn) -> list[int]:
        conventions = self._checkpoint.conventions
        hidden = self._relu(self._conv(features, "rpn_conv_3x3", "rpn.conv1"))
        channels = 2 * head.anchors
        scores = self._conv(hidden, "rpn_cls_score", "rpn.objectness")
        self.nodes[scores]["attrs"]["num_filter"] = str(channels)
        scores = self._node("Reshape", "rpn_cls_score_reshape", scores, shape=(0, 2, -1, 0))
        scores = self._node("softmax", "rpn_cls_act", scores, axis=1)
        rois = self._node(
            "_contrib_MultiProposal",
            "rois",
            self._node("Reshape", "rpn_cls_act_reshape", scores, shape=(0, channels, -1, 0)),
            self._conv(hidden, "rpn_bbox_pred", "rpn.deltas"),
            self._node("null", "im_info"),
            feature_stride=SINGLE_STRIDE,
            scales=tuple(size / SINGLE_STRIDE for size in conventions.anchor_sizes),
            ratios=tuple(conventions.anchor_ratios),
            rpn_pre_nms_top_n=conventions.proposals_before_nms,
            rpn_post_nms_top_n=conventions.proposals_after_nms,
            threshold=conventions.proposal_nms,
            rpn_min_size=round(conventions.proposal_min_size),
        )
        side, classes = head.pooled_side, head.classes + 1
        top = self._top(
            self._node(
                "ROIPooling",
                "roi_pool",
                features,
                rois,
                pooled_size=(side, side),
                spatial_scale=1 / SINGLE_STRIDE,
            )
        )
        scores = self._node("softmax", "cls_prob", self._linear(top, "cls_score", "box.scores"))
        deltas = self._layer("FullyConnected", top, "bbox_pred", "box.deltas", num_hidden=4 * classes)
        return [
            rois,
            self._node("Reshape", "cls_prob_reshape", scores, shape=(1, -1, classes)),
            self._node("Reshape", "bbox_pred_reshape", deltas, shape=(1, -1, 4 * classes)),
        ]
