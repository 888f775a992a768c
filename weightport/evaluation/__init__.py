"""Running a detector on labelled images, and scoring what it finds."""
