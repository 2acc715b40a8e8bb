"""Runs jobs on Ray Tune, on this machine or on a cluster. It knows nothing of why they are run."""
