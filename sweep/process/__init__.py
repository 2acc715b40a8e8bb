"""The process that we run in: its environment variables, its signals and the versions of its code."""
