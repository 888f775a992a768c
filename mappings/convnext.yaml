# Its rows are in the folder of its family. The config holds the arguments of the authors' class.
version: 2
title: ConvNeXt and ConvNeXt V2, as their authors publish them
format: convnext-pth
extends: pytorch
container: {format: torch, root: model}
signs: ["layout:convnext"]
accepts: {body: [convnext], neck: [none]}
