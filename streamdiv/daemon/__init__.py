"""The daemon: `ingest` writes the journal, `processing` consumes it, and `service` is the public interface."""
