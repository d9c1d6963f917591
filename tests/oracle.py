"""LiteRT's reference kernels, as a function of a built model."""

import numpy as np
import pytest

from onert_py.formats import serialize


def litert(model, inputs, resolver="BUILTIN_REF"):
    """Raises RuntimeError or ValueError for a model that LiteRT refuses."""
    module = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = module.Interpreter(
        model_content=model if isinstance(model, bytes) else serialize(model),
        experimental_op_resolver_type=module.OpResolverType[resolver],
    )
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], array.astype("S") if array.dtype == object else array)
    interpreter.invoke()
    return [np.asarray(interpreter.get_tensor(detail["index"])) for detail in interpreter.get_output_details()]
