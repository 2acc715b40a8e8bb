"""Sweeps on a Ray cluster that someone else started. docs/clusters.md describes them."""
