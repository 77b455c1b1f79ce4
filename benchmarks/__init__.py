"""Speed and accuracy, each beside a peer or a target. `python -m benchmarks` runs them."""
