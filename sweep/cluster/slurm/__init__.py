"""Sweeps as Slurm jobs. The driver runs in the batch script, and starts Ray on the job's nodes."""

ADDRESS = "slurm"
"""What --address takes for the nodes of the job that the command runs in."""
