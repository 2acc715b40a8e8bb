"""Sweeps on a Ray cluster, or on the nodes of a Slurm job. docs/reference/platforms.md describes them."""
