version: 2
title: OpenAI's and OpenCLIP's whole models, for their image tower
extends: pytorch
signs: ["layout:clip-whole"]
accepts: {body: [vit], neck: [none]}
