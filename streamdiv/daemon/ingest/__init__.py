"""From the brokers to the journal."""
