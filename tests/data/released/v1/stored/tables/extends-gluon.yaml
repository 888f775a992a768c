version: 1
extends: gluon
