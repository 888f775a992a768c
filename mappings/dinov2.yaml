# Its rows are in the folder of its family. The config holds the arguments of the authors' class.
version: 2
title: DINOv2, as its authors publish it
format: dinov2-pth
extends: pytorch
container: {format: torch}
signs: ["layout:dinov2"]
drops: [classifier]
accepts: {body: [vit], neck: [none]}
