"""A mutation fuzzer for models and packages: `PYTHONPATH=tests python -m fuzzing --help`."""
