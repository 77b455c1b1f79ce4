"""Schema inference: the role of each column, its number format, and the sensor and feature of each value."""
