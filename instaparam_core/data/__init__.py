"""Data sets, and the sources that they are read from."""
