"""The detector: readings in, scores and alerts out. `pipeline.py` lists its stages in order."""
