"""Inference of a configuration from a sample of a broker's traffic, for `streamdiv init`."""
