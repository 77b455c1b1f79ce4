"""Detector accuracy on a recording: baseline alert rates, injected faults and labeled events."""
