"""Speed, measured as ratios between runs on one machine. docs/speed.md holds the figures."""
