"""Closed slots to at most one sample per series and slot.

A slot keeps its last reading and the range of all its readings, which shows spikes and noise and does not depend on the
order of arrival. A value is held for some slots after its reading, so that unsynchronized peers can be compared.
"""
