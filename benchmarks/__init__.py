"""Speed beside peers, and long accuracy studies. `make bench` runs them all."""
