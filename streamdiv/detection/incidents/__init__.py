"""Scores to incidents and alerts."""
