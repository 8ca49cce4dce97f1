"""The text export (CSV files and Chrome traces), and PyTorch traces from GPUs."""
