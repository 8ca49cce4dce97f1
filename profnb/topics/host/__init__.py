"""Which code launched the work, and why is the device idle?"""
