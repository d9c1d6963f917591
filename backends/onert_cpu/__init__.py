"""The NumPy backend. It runs every operation, so it is the fallback and the oracle for the others."""
