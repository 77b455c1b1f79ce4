"""One parser for each payload format."""
