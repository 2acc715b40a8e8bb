"""Has the examples of a launch encoded before its first run, on all workers, unless the cache has them."""
