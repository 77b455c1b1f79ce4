"""One module per sink type, and the base class of the HTTP sinks."""
