"""Durable state: the journal, incidents, outbox, mutes, scores, history and snapshots."""
