"""Frozen networks that turn examples into features, once for all runs. They see no label."""
