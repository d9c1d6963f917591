from onert_py.compat.onert.errors import *  # noqa: F403
