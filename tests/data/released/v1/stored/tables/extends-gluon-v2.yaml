version: 1
extends: gluon-v2
