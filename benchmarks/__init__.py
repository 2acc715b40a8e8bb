"""Speed, measured as ratios between runs on one machine. docs/reference/benchmarks.md holds the figures."""
