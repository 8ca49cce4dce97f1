"""PyTorch traces from GPUs."""
