"""A reader for each annotation format. Each gives an `AnnotationSet`."""
