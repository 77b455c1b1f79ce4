"""Storage that all stages share: tables, the site's topology, derived indices and partitions."""
