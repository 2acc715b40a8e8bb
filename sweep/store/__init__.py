"""The sweep directory, which is the truth about a sweep. docs/reference/directory.md describes its format."""
