"""For each program that we restore: its flags, its modes, and where its records keep them."""
