"""Batch processing of recorded readings: scans, evaluations and simulation files."""
