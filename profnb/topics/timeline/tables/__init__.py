"""The timeline's lanes, built one family of one rank at a time, and the indexes that make them quick to read."""
