"""Readings to closed slots: validation, deduplication and event time.

Values are buffered until the watermark passes their slot plus a grace period. The watermark is the time that the
majority of active sensors have reached, so no single clock can advance or stall it. A sensor is active while it keeps
its reporting interval in *elapsed time*, which is accumulated from the sensors' own time steps and is therefore
independent of the offsets of their clocks.

Slots are counted in *internal time*, which never goes back. It is event time minus the site's clock offset, which
changes when most clocks step. `SiteClock.to_time` converts a slot back to event time.
"""
