"""From the journal, through the detectors, to stored alerts, scores and snapshots."""
