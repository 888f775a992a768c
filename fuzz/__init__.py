"""Coverage-guided fuzzing of the readers. Run by `make fuzz`."""
