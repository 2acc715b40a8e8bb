"""The Searchers, which decide what runs next. They know no file and no Ray."""
