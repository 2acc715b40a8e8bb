"""The one schedule: it asks each sweep's Searcher, stores the answer, and hands the runs to a Runner."""
