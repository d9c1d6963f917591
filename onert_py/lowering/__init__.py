"""Operations as tensor forms over scalar expressions. These are the names that lowerings use."""

from onert_py.lowering.build import (
    At,
    broadcast_load,
    concatenate,
    contract,
    define,
    depthwise,
    load_or,
    pad,
    reduce,
    reshape,
    transpose,
)
from onert_py.lowering.complex import Complex
from onert_py.lowering.expr import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Expr,
    apply,
    as_index,
    bitcast,
    cast,
    check,
    checked_index,
    clamp,
    const,
    guard,
    index_value,
    maximum,
    minimum,
    nonnegative,
    select,
    within,
)
from onert_py.lowering.forms import Tensor, Window, constant
from onert_py.lowering.index import Index, ravel, unravel
from onert_py.lowering.quantized import QuantizedAdd, Requantize, Rescale, Table
