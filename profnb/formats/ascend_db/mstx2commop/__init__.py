"""Communication ops from the MSTX markers of a capture that has no COMMUNICATION_OP."""
