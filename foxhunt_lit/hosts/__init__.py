"""GPU hosts: checking one, renting one, running a job on it and bringing the results home."""
