"""What can be done with names, shapes and values alone, for a network of any kind."""
