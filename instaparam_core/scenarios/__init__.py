"""How a data set becomes a stream of tasks."""
