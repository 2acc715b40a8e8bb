"""What to search."""
