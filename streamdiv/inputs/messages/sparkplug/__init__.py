"""Sparkplug B 3.0, read as a passive host application."""
