"""What each command checks, starts and says."""
