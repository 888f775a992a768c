"""What the results were measured on."""

import os
import platform

import torch
import torchvision

from weightport.training.precision import choose_precision


def cases(setup):
    def describe(folder):
        device = setup.device
        name = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{device} ({platform.machine()})"
        )
        precision, reason = choose_precision(device)
        versions = f"torch {torch.__version__}, torchvision {torchvision.__version__}"
        return f"{name}, {os.cpu_count()} cores, {versions}. Training is in {precision}: {reason}."

    return {"device and versions": describe}
