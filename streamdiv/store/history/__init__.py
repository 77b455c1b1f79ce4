"""The annotated values of every series, kept at coarser resolutions as they age."""
