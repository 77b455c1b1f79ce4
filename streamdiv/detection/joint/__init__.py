"""The joint model of a group's related series, for those that have no peers in other groups."""
