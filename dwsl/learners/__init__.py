"""Models that are fitted to a sample in memory, and the optimisers that go on to all the rows."""
