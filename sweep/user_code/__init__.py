"""A user's code: finding its files, copying them for the runs, and noticing edits."""
