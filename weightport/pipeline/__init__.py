"""Open, plan, convert, save."""
