# Its rows are in the folder of its family. The config holds the arguments of the authors' class.
version: 2
title: DeiT, DeiT III and MAE, as their authors publish them
format: deit-pth
extends: pytorch
container: {format: torch, root: model}
signs: ["layout:deit"]
accepts: {body: [vit], neck: [none]}
