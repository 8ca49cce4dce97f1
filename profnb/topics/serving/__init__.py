"""Latency and throughput of an LLM server's steps, and the gaps between them."""
