"""The tables that link device work and idle time to the host."""
