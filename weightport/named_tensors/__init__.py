"""Name patterns, rename tables and their drafting. They work on any network, and know no architecture."""
