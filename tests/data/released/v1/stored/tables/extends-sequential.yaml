version: 1
extends: sequential
