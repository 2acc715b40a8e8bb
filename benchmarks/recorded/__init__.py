"""Tables of real runs, on which a search is replayed in seconds."""
