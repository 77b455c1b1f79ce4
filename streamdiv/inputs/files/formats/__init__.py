"""From paths to tables: file discovery, decompression, text normalization and one opener for each format."""
