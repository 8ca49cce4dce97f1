"""The command that writes the bundled synthetic Ascend samples."""
