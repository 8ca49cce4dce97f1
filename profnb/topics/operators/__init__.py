"""Which operators cost most?"""
