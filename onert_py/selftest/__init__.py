"""The device test matrix: small models that every backend must compute as `cpu` does."""

from onert_py.selftest.cases import all_cases
from onert_py.selftest.run import Result, batches, difference, merge, on_backend, run_cases
from onert_py.selftest.sample import Case, Sample
