"""The sweep directory, which is the truth about a sweep. docs/directory.md describes its format."""
