"""What the formats' readers share: text, tables, finding images and splits, and collecting objects."""
