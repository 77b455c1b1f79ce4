"""`scan` and `run` for many sites on a Ray cluster, with the state in PostgreSQL."""
