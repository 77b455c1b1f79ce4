"""Samples to quality flags.

These checks need no learned threshold, so they work from the first window, and a fault cannot be learned as normal.
A sample that fails one trains no model and predicts no other series.
"""
