"""Every model of the frameworks' zoos, put through weightport. docs/census.md has the method."""
