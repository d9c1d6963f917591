"""Stands in for `ai_edge_litert.interpreter`, `tflite_runtime.interpreter` and `tf.lite`."""

from types import SimpleNamespace

from onert_py.compat.litert.interpreter import Delegate, Interpreter, OpResolverType, SignatureRunner, load_delegate

experimental = SimpleNamespace(OpResolverType=OpResolverType, load_delegate=load_delegate)  # as `tf.lite` has them

__all__ = ["Delegate", "Interpreter", "OpResolverType", "SignatureRunner", "experimental", "load_delegate"]
