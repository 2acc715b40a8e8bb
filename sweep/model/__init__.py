"""A model of how a sweep's scores depend on its parameters. It leads the search, and informs the report."""
