"""One-stage heads, which score and regress at every cell of every level."""
