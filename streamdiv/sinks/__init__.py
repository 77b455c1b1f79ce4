"""Delivery of alerts from the outbox to brokers, files and notification services."""
