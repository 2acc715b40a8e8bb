"""Loads a method, takes it through a stream, evaluates it, and restores it from its weights."""
