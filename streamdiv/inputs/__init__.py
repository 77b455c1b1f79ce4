"""Decoders that turn MQTT messages and files into readings."""
