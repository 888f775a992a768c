# Its rows are in the folder of its family. The config holds the arguments of the authors' class.
version: 2
title: Swin, as its authors publish it
format: swin-pth
extends: pytorch
container: {format: torch, root: model}
signs: ["layout:swin"]
accepts: {body: [swin], neck: [none]}
