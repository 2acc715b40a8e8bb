"""Tuning problems whose best answers are known, and the searches that are replayed on them in seconds."""
