"""Raw scores to scores on which 1 is the threshold that meets the false alarm budget."""
