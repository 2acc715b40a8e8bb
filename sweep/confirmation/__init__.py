"""Runs a sweep's leaders on fresh seeds, to tell a better configuration from a lucky one."""
