"""What decides the length of a step, and what a change would gain. Start with `replay.py`."""
