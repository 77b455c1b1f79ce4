"""Storing a detector as bytes, and loading every released format."""
