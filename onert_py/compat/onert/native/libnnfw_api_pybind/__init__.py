from onert_py.compat.onert import infer
from onert_py.compat.onert.enums import prepare_config
from onert_py.compat.onert.info import tensorinfo
from onert_py.compat.onert.low_level import nnfw_session
from onert_py.compat.onert.native.libnnfw_api_pybind import exception
