"""Which rank is late, and how fast does data move?"""
