"""From time columns to microseconds since the epoch in UTC."""
