"""Data sets, and the streams of tasks that are cut from them."""
