"""What is taken out of a sweep: specs, tables and weights."""
