"""What does the profile hold? This topic shows all others."""
