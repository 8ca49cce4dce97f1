"""The timeline as frames: lanes, slices, their details, search, flows and the statistics of a range."""
