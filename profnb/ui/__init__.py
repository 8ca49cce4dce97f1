"""Widgets: state and events. What they show comes from analyses and plots."""
