"""The way in from Python. A run is one built-in function, as a call through ctypes takes longer than a tiny model."""

from __future__ import annotations

from onert_jit.executable import ARRAYS, BASES, FIRST_ARRAY

PYTHON_FUNCTIONS = (
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyTuple_GetItem", "PyTuple_Size", "PySequence_Tuple", "Py_DecRef"),
    *("PyList_New", "PyList_SetItem", "PyLong_AsVoidPtr", "PyLong_FromSsize_t", "PyObject_CallObject"),
    "PyObject_CallOneArg",
)
_ONE_ARGUMENT = 8  # METH_O
_DATA_OFFSET = object.__basicsize__  # an array's data pointer follows the object header: NumPy's ABI fixes that

# A part of the runtime's module.
SOURCE = f"""
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyTuple_Size(ptr)
declare ptr @PySequence_Tuple(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromSsize_t(i64)
declare ptr @PyObject_CallObject(ptr, ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)

@name = private constant [4 x i8] c"run\\00"
@method = global {{ ptr, ptr, i32, ptr }} {{ ptr @name, ptr @run, i32 {_ONE_ARGUMENT}, ptr null }}

define internal void @point(ptr %context, i64 %k, ptr %array) {{
  %pointers = getelementptr ptr, ptr %context, i64 {BASES + FIRST_ARRAY}
  %pointer = getelementptr ptr, ptr %pointers, i64 %k
  %data_at = getelementptr i8, ptr %array, i64 {_DATA_OFFSET}
  %data = load ptr, ptr %data_at
  store ptr %data, ptr %pointer
  ret void
}}

; Points the context at a tuple of NumPy arrays. The caller holds the GIL.
define void @attach(ptr %context, ptr %arrays) {{
entry:
  %count = call i64 @PyTuple_Size(ptr %arrays)
  br label %look
look:
  %k = phi i64 [0, %entry], [%next, %array]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %array, label %done
array:
  %object = call ptr @PyTuple_GetItem(ptr %arrays, i64 %k)
  call void @point(ptr %context, i64 %k, ptr %object)
  %next = add i64 %k, 1
  br label %look
done:
  ret void
}}

; From a sequence of inputs to a list of new outputs. %self is a tuple: the context's address, numpy.empty, its
; arguments for each output, and a function that raises the error for a status word.
define internal ptr @run(ptr %self, ptr %given) {{
entry:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %empty = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %specs = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %context = call ptr @PyLong_AsVoidPtr(ptr %address)
  %count = call i64 @PyTuple_Size(ptr %specs)
  %arrays = call i64 @word(ptr %context, i64 {ARRAYS})
  %first = sub i64 %arrays, %count
  %inputs = call ptr @PySequence_Tuple(ptr %given)  ; keeps them alive, whatever another thread does to the list
  %outputs = call ptr @PyList_New(i64 %count)
  %no_inputs = icmp eq ptr %inputs, null
  %no_outputs = icmp eq ptr %outputs, null
  %lacking = or i1 %no_inputs, %no_outputs
  br i1 %lacking, label %fail, label %look
look:
  %k = phi i64 [0, %entry], [%next, %keep]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %allocate, label %compute
allocate:
  %spec = call ptr @PyTuple_GetItem(ptr %specs, i64 %k)
  %array = call ptr @PyObject_CallObject(ptr %empty, ptr %spec)
  %no_array = icmp eq ptr %array, null
  br i1 %no_array, label %fail, label %keep
keep:
  %position = add i64 %first, %k
  call void @point(ptr %context, i64 %position, ptr %array)
  call i32 @PyList_SetItem(ptr %outputs, i64 %k, ptr %array)
  %next = add i64 %k, 1
  br label %look
compute:
  call void @attach(ptr %context, ptr %inputs)
  %thread = call ptr @PyEval_SaveThread()
  call void @run_table(ptr %context)
  call void @PyEval_RestoreThread(ptr %thread)
  %arena_at = getelementptr ptr, ptr %context, i64 {BASES}
  %arena = load ptr, ptr %arena_at
  %status = load i32, ptr %arena
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %done, label %report
report:
  store i32 0, ptr %arena
  %wide = zext i32 %status to i64
  %code = call ptr @PyLong_FromSsize_t(i64 %wide)
  %raise = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  call ptr @PyObject_CallOneArg(ptr %raise, ptr %code)
  call void @Py_DecRef(ptr %code)
  br label %fail
fail:
  call void @Py_DecRef(ptr %outputs)
  br label %done
done:
  %result = phi ptr [%outputs, %compute], [null, %fail]
  call void @Py_DecRef(ptr %inputs)
  ret ptr %result
}}
"""
