"""One of two gloo processes: python gradient_process.py RANK FOLDER. The first writes what they computed."""

import sys
from pathlib import Path

import torch

from tests.support.runs import CPU, job_for
from weightport.training.learner import Learner
from weightport.training.processes import joined_as_worker

STEPS = 2
CASES = {
    "masks": ("full", {"task": "mask", "batch_size": 4}),
    "keypoints, uneven shares": ("full", {"task": "keypoint", "batch_size": 3}),
    "accumulated": ("full", {"task": "mask", "batch_size": 4, "accumulate": 2}),
    "one process without objects": ("sparse", {"task": "keypoint", "batch_size": 2}),
}


def computed(folder, case, ranks):
    """Each step's losses, gradient, and the number of objects that this process held."""
    data, wishes = CASES[case]
    job = job_for(folder / data, devices=ranks.count, **wishes)
    learner, steps = Learner(job.checkpoint, job.settings, ranks), []
    for step in range(STEPS):
        share = job.local_batch(step, ranks)
        losses = learner.compute_gradient(share).losses
        gradients = {name: p.grad.clone() for name, p in learner.optimizer.parameters.items()}
        objects = ranks.all_gather(sum(len(example.rows) for group in share.passes for example in group))
        steps.append((losses, gradients, objects))
    return steps


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    with joined_as_worker(CPU, rank, 2, folder) as ranks:
        results = {case: computed(folder, case, ranks) for case in CASES}
    if ranks.is_first:
        torch.save(results, folder / "results.pt")
