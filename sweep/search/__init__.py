"""The schedules, which decide what runs next: a sweep's trials, and its leaders on fresh seeds."""
