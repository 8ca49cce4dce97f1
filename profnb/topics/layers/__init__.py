"""Which pass, layer and block of a transformer each kernel belongs to."""
