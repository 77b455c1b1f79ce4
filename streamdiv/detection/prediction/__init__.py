"""Samples to expected values, residuals and scales."""
