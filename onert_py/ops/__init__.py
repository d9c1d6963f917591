"""The operators, a module per family. Importing this package fills the registry."""

from onert_py.ops import convolution, matmul
from onert_py.ops.base import REGISTRY, Op
