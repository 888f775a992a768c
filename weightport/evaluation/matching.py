"""pycocotools' matching, in time that grows with the objects and not with their square."""

from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval


class SparseCocoEval(COCOeval):
    """COCOeval tries every detection against every object in Python, which takes minutes for one full image.

    This keeps only the pairs that overlap enough to match, and gives the same result.
    """

    def computeIoU(self, image: int, category: int) -> dict[int, list[tuple[int, float]]]:
        return self._candidates(super().computeIoU(image, category))

    def computeOks(self, image: int, category: int) -> dict[int, list[tuple[int, float]]]:
        return self._candidates(super().computeOks(image, category))

    def _candidates(self, overlaps: Any) -> dict[int, list[tuple[int, float]]]:
        """For each detection by its rank, the objects that it may match, with their overlaps."""
        candidates: dict[int, list[tuple[int, float]]] = {}
        for row, column in (
            np.argwhere(overlaps >= min(self.params.iouThrs)).tolist() if len(overlaps) else ()
        ):
            candidates.setdefault(row, []).append((column, float(overlaps[row, column])))
        return candidates

    def evaluateImg(self, image: int, category: int, areas: list[float], most: int) -> dict[str, Any] | None:
        truths, found = self._gts[image, category], self._dts[image, category]
        if not truths and not found:
            return None
        found = sorted(found, key=lambda one: -one["score"])[:most]
        ignored = [bool(one["ignore"]) or not areas[0] <= one["area"] <= areas[1] for one in truths]
        matches = np.zeros((len(self.params.iouThrs), len(found)))
        excused = np.zeros(matches.shape, bool)
        for level, least in enumerate(self.params.iouThrs.tolist()):
            taken: set[int] = set()
            for row, candidates in self.ious[image, category].items():
                # An object that counts comes before any that is ignored; of equals, the last is taken.
                free = [(not ignored[n], iou, n) for n, iou in candidates if iou >= least and n not in taken]
                if free:
                    best = max(free)[2]
                    matches[level, row], excused[level, row] = truths[best]["id"], ignored[best]
                    taken.update(() if truths[best]["iscrowd"] else (best,))
        is_other_size = np.array([not areas[0] <= one["area"] <= areas[1] for one in found], bool)
        return {
            "dtMatches": matches,
            "dtScores": [one["score"] for one in found],
            "dtIgnore": excused | ((matches == 0) & is_other_size),
            "gtIgnore": np.array(ignored, np.int64),
        }
