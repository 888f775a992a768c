# Its rows are in the folder of its family. The config holds the arguments of the authors' class.
version: 2
title: CLIP's image tower, as OpenAI and OpenCLIP name it
format: clip-pth
extends: pytorch
container: {format: torch}
signs: ["layout:clip"]
accepts: {body: [vit], neck: [none]}
