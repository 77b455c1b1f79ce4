"""Detection and reporting of the conditions under which the daemon can miss faults."""
