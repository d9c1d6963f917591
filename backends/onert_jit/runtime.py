"""The native code that every partition shares: it walks a table of calls, and hands tasks to worker threads.

A table is 64-bit words. A stage is its number of tasks, then the distance in words to the next stage and to each task.
A task is call records (see executable.py) ending in a zero. A task that no worker takes in time is run by the caller,
so a result never waits for a thread that is asleep, short of a core, or busy with another context.
"""

from __future__ import annotations

import ctypes
import mmap
import os

from onert_jit import entry, executable, native
from onert_py.cache import cached, source_digest
from onert_py.locks import once

MOST_THREADS = 256
SPINS = 6000  # pauses before a thread sleeps: a few hundred microseconds
_SLOT_BYTES = 128
_THREAD_FUNCTIONS = ("start_new_thread", "allocate_lock", "acquire_lock", "release_lock")

_SOURCE = """
; One per worker. The state is 0 when idle, 1 when a task is posted and 2 while it runs. Slot 0's state locks the pool.
; Then come the bases, the task, the worker's bell, the caller's bell, the thread, and 1 + the core that it keeps off.
%slot = type {{ i32, ptr, ptr, %bell, %bell, i64, i64, [{padding} x i8] }}
%bell = type {{ i32, ptr }}  ; whether someone sleeps, and the lock that they sleep on

declare i64 @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @sched_yield()

define internal i64 @word(ptr %record, i64 %position) alwaysinline {{
  %at = getelementptr i64, ptr %record, i64 %position
  %word = load i64, ptr %at
  ret i64 %word
}}

define internal ptr @tensor(ptr %bases, ptr %call) alwaysinline {{
  %word = call i64 @word(ptr %call, i64 {TENSORS})
  %which = and i64 %word, {base_mask}
  %offset = ashr i64 %word, {BASE_BITS}
  %at = getelementptr ptr, ptr %bases, i64 %which
  %base = load ptr, ptr %at
  %tensor = getelementptr i8, ptr %base, i64 %offset
  ret ptr %tensor
}}

define void @fill(ptr %bases, ptr %call) {{
entry:
  %first = call ptr @tensor(ptr %bases, ptr %call)
  %bytes = call i64 @word(ptr %call, i64 {FIRST_ROW})
  %repeats = call i64 @word(ptr %call, i64 {STOP_ROW})
  %stride = call i64 @word(ptr %call, i64 {FIRST_BLOCK})
  %wide = call i64 @word(ptr %call, i64 {STOP_BLOCK})
  %byte = trunc i64 %wide to i8
  %one = insertelement <16 x i8> poison, i8 %byte, i32 0
  %vector = shufflevector <16 x i8> %one, <16 x i8> poison, <16 x i32> zeroinitializer
  %excess = sub i64 %bytes, 16
  %is_short = icmp ule i64 %excess, 16
  br label %strip
strip:
  %k = phi i64 [0, %entry], [%next, %filled]
  %offset = mul i64 %k, %stride
  %at = getelementptr i8, ptr %first, i64 %offset
  br i1 %is_short, label %short, label %long
short:  ; the sides of planes, of which there are too many for a call each
  %last = getelementptr i8, ptr %at, i64 %excess
  store <16 x i8> %vector, ptr %at, align 1
  store <16 x i8> %vector, ptr %last, align 1
  br label %filled
long:
  call void @llvm.memset(ptr %at, i8 %byte, i64 %bytes, i1 false)
  br label %filled
filled:
  %next = add i64 %k, 1
  %more = icmp slt i64 %next, %repeats
  br i1 %more, label %strip, label %done
done:
  ret void
}}

define void @move(ptr %bases, ptr %call) {{
  %to = call ptr @tensor(ptr %bases, ptr %call)
  %bytes = call i64 @word(ptr %call, i64 {FIRST_ROW})
  %distance = call i64 @word(ptr %call, i64 {STOP_ROW})
  %from = getelementptr i8, ptr %to, i64 %distance
  call void @llvm.memmove(ptr %to, ptr %from, i64 %bytes, i1 false)
  ret void
}}

; A task sets the float mode that its calls need, and leaves the thread's own as it found it.
define void @run_task(ptr %bases, ptr %first) noinline {{
entry:
  %original = call i64 @get_mode()
  br label %next
next:
  %call = phi ptr [%first, %entry], [%following, %run]
  %was_down = phi i64 [-1, %entry], [%down, %run]
  %function = load ptr, ptr %call
  %ends = icmp eq ptr %function, null
  br i1 %ends, label %done, label %look
look:
  %down = call i64 @word(ptr %call, i64 {ROUNDS_DOWN})
  %same = icmp eq i64 %down, %was_down
  br i1 %same, label %run, label %change
change:
  %is_down = trunc i64 %down to i1
  %mode = select i1 %is_down, i64 {down}, i64 {nearest}
  call void @set_mode(i64 %mode)
  br label %run
run:
  call void %function(ptr %bases, ptr %call)
  %length = call i64 @word(ptr %call, i64 {LENGTH})
  %following = getelementptr i64, ptr %call, i64 %length
  br label %next
done:
  call void @set_mode(i64 %original)
  ret void
}}

define internal i64 @get_mode() {{
  %slot = alloca i64
  store i64 0, ptr %slot
  {get_mode}
  %mode = load i64, ptr %slot
  ret i64 %mode
}}

define internal void @set_mode(i64 %mode) {{
  %slot = alloca i64
  store i64 %mode, ptr %slot
  {set_mode}
  ret void
}}

; Returns once the state is %wanted.
define internal void @await(ptr %state, i32 %wanted, ptr %bell) {{
entry:
  br label %look
look:
  %spins = phi i32 [0, %entry], [%more, %pause], [%more, %yield], [0, %sleep], [0, %cancel]
  %now = load atomic i32, ptr %state acquire, align 4
  %arrived = icmp eq i32 %now, %wanted
  br i1 %arrived, label %done, label %pause
pause:
  {pause}
  %more = add i32 %spins, 1
  %low = and i32 %more, 255
  %goes_on = icmp ne i32 %low, 0
  br i1 %goes_on, label %look, label %yield
yield:  ; the thread that we wait for may need this core
  call i32 @sched_yield()
  %patient = icmp slt i32 %more, {SPINS}
  br i1 %patient, label %look, label %announce
announce:
  store atomic i32 1, ptr %bell seq_cst, align 4
  %last = load atomic i32, ptr %state seq_cst, align 4
  %just_arrived = icmp eq i32 %last, %wanted
  br i1 %just_arrived, label %cancel, label %sleep
cancel:  ; if the bell has been rung meanwhile, its lock must be taken again
  %flag = atomicrmw xchg ptr %bell, i32 0 seq_cst
  %unrung = trunc i32 %flag to i1
  br i1 %unrung, label %look, label %sleep
sleep:
  %lock_at = getelementptr %bell, ptr %bell, i64 0, i32 1
  %lock = load ptr, ptr %lock_at
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
done:
  ret void
}}

; Sets the state and wakes whoever sleeps on it.
define internal void @announce(ptr %state, i32 %value, ptr %bell) {{
  store atomic i32 %value, ptr %state seq_cst, align 4
  %flag = atomicrmw xchg ptr %bell, i32 0 seq_cst
  %sleeps = trunc i32 %flag to i1
  br i1 %sleeps, label %ring, label %done
ring:
  %lock_at = getelementptr %bell, ptr %bell, i64 0, i32 1
  %lock = load ptr, ptr %lock_at
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  ret void
}}

define internal void @work(ptr %slot) {{
entry:
  %bases_at = getelementptr %slot, ptr %slot, i64 0, i32 1
  %task_at = getelementptr %slot, ptr %slot, i64 0, i32 2
  %own_bell = getelementptr %slot, ptr %slot, i64 0, i32 3
  %callers_bell = getelementptr %slot, ptr %slot, i64 0, i32 4
  br label %wait
wait:
  call void @await(ptr %slot, i32 1, ptr %own_bell)
  %claim = cmpxchg ptr %slot, i32 1, i32 2 acquire monotonic
  %claimed = extractvalue {{i32, i1}} %claim, 1
  br i1 %claimed, label %run, label %wait
run:
  %bases = load ptr, ptr %bases_at
  %task = load ptr, ptr %task_at
  call void @run_task(ptr %bases, ptr %task)
  call void @announce(ptr %slot, i32 0, ptr %callers_bell)
  br label %wait
}}

define internal i1 @make_bell(ptr %bell) {{
  %lock = call ptr @PyThread_allocate_lock()
  %lock_at = getelementptr %bell, ptr %bell, i64 0, i32 1
  store ptr %lock, ptr %lock_at
  %taken = call i32 @PyThread_acquire_lock(ptr %lock, i32 0)
  %made = trunc i32 %taken to i1
  ret i1 %made
}}

define internal void @post(ptr %slot, ptr %bases, ptr %task) {{
  %workers_bell = getelementptr %slot, ptr %slot, i64 0, i32 3
  %lock_at = getelementptr %bell, ptr %workers_bell, i64 0, i32 1
  %lock = load ptr, ptr %lock_at
  %is_new = icmp eq ptr %lock, null
  br i1 %is_new, label %start, label %post
start:
  %own_bell = getelementptr %slot, ptr %slot, i64 0, i32 4
  call i1 @make_bell(ptr %workers_bell)
  call i1 @make_bell(ptr %own_bell)
  %thread = call i64 @PyThread_start_new_thread(ptr @work, ptr %slot)
  %thread_at = getelementptr %slot, ptr %slot, i64 0, i32 5
  store i64 %thread, ptr %thread_at
  br label %post
post:
  {keep_apart}
  %bases_at = getelementptr %slot, ptr %slot, i64 0, i32 1
  %task_at = getelementptr %slot, ptr %slot, i64 0, i32 2
  store ptr %bases, ptr %bases_at
  store ptr %task, ptr %task_at
  call void @announce(ptr %slot, i32 1, ptr %workers_bell)
  ret void
}}

; Runs the slot's task if its worker has not started it.
define internal void @take_back(ptr %slot, ptr %bases, ptr %task) {{
  %claim = cmpxchg ptr %slot, i32 1, i32 0 acquire monotonic
  %claimed = extractvalue {{i32, i1}} %claim, 1
  br i1 %claimed, label %run, label %done
run:
  call void @run_task(ptr %bases, ptr %task)
  br label %done
done:
  ret void
}}

define internal void @join(ptr %slot, ptr %bases, ptr %task) {{
  %own_bell = getelementptr %slot, ptr %slot, i64 0, i32 4
  call void @await(ptr %slot, i32 0, ptr %own_bell)
  ret void
}}

define internal void @run_alone(ptr %slot, ptr %bases, ptr %task) {{
  call void @run_task(ptr %bases, ptr %task)
  ret void
}}

define internal void @for_tasks(ptr %action, ptr %pool, ptr %bases, ptr %stage, i64 %first, i64 %stop) alwaysinline {{
entry:
  br label %task
task:
  %k = phi i64 [%first, %entry], [%next, %task]
  %slot = getelementptr %slot, ptr %pool, i64 %k
  %position = add i64 %k, 2
  %distance = call i64 @word(ptr %stage, i64 %position)
  %calls = getelementptr i64, ptr %stage, i64 %distance
  call void %action(ptr %slot, ptr %bases, ptr %calls)
  %next = add i64 %k, 1
  %more = icmp slt i64 %next, %stop
  br i1 %more, label %task, label %done
done:
  ret void
}}

define void @run_stage(ptr %context, ptr %stage) noinline {{
  %bases = getelementptr i64, ptr %context, i64 {BASES}
  %pool_at = getelementptr i64, ptr %context, i64 {POOL}
  %pool = load ptr, ptr %pool_at
  %tasks = load i64, ptr %stage
  %is_shared = icmp sgt i64 %tasks, 1
  br i1 %is_shared, label %lock, label %alone
lock:
  %claim = cmpxchg ptr %pool, i32 0, i32 1 acquire monotonic
  %claimed = extractvalue {{i32, i1}} %claim, 1
  br i1 %claimed, label %together, label %alone
together:
  call void @for_tasks(ptr @post, ptr %pool, ptr %bases, ptr %stage, i64 1, i64 %tasks)
  call void @for_tasks(ptr @run_alone, ptr %pool, ptr %bases, ptr %stage, i64 0, i64 1)
  call void @for_tasks(ptr @take_back, ptr %pool, ptr %bases, ptr %stage, i64 1, i64 %tasks)
  call void @for_tasks(ptr @join, ptr %pool, ptr %bases, ptr %stage, i64 1, i64 %tasks)
  store atomic i32 0, ptr %pool release, align 4
  ret void
alone:
  call void @for_tasks(ptr @run_alone, ptr %pool, ptr %bases, ptr %stage, i64 0, i64 %tasks)
  ret void
}}

define void @run_table(ptr %context) {{
entry:
  %table = load ptr, ptr %context
  br label %next
next:
  %stage = phi ptr [%table, %entry], [%following, %next]
  call void @run_stage(ptr %context, ptr %stage)
  %length = call i64 @word(ptr %stage, i64 1)
  %following = getelementptr i64, ptr %stage, i64 %length
  %tasks = load i64, ptr %following
  %more = icmp ne i64 %tasks, 0
  br i1 %more, label %next, label %done
done:
  ret void
}}
"""

# Linux tends to wake a thread on the waker's core and to leave it there, where the two only take turns. So a worker may
# use all of the caller's cores but the one that the caller is on.
_KEEP_APART = """
declare i32 @sched_getcpu()
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @pthread_setaffinity_np(i64, i64, ptr)

define internal void @keep_apart(ptr %slot) {
  %cores = alloca [128 x i8]
  %thread_at = getelementptr %slot, ptr %slot, i64 0, i32 5
  %avoided_at = getelementptr %slot, ptr %slot, i64 0, i32 6
  %thread = load i64, ptr %thread_at
  %avoided = load i64, ptr %avoided_at
  %narrow = call i32 @sched_getcpu()
  %core = zext i32 %narrow to i64
  %mark = add i64 %core, 1
  %moved = icmp ne i64 %mark, %avoided
  %started = icmp ne i64 %thread, -1
  %known = icmp ult i64 %core, 1024
  %possible = and i1 %started, %known
  %needed = and i1 %moved, %possible
  br i1 %needed, label %ask, label %done
ask:
  store i64 %mark, ptr %avoided_at
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %cores)
  %answered = icmp eq i32 %error, 0
  br i1 %answered, label %set, label %done
set:
  %position = lshr i64 %core, 6
  %word_at = getelementptr i64, ptr %cores, i64 %position
  %word = load i64, ptr %word_at
  %others = call i64 @llvm.fshl(i64 -2, i64 -2, i64 %core)
  %without = and i64 %word, %others
  store i64 %without, ptr %word_at
  call i32 @pthread_setaffinity_np(i64 %thread, i64 128, ptr %cores)
  br label %done
done:
  ret void
}
"""


# Subnormal results become zero, as they do in LiteRT: a processor can take a hundred times longer over one.
_ARCHITECTURES = {
    "x86_64": {
        "pause": "call void @llvm.x86.sse2.pause()",
        "get_mode": "call void @llvm.x86.sse.stmxcsr(ptr %slot)",
        "set_mode": "call void @llvm.x86.sse.ldmxcsr(ptr %slot)",
        "nearest": 0x9F80,
        "down": 0xBF80,
    },
    "aarch64": {
        "pause": "call void @llvm.aarch64.isb(i32 15)",
        "get_mode": "%found = call i64 @llvm.aarch64.get.fpcr()\nstore i64 %found, ptr %slot",
        "set_mode": "call void @llvm.aarch64.set.fpcr(i64 %mode)",
        "nearest": 1 << 24,
        "down": 1 << 24 | 2 << 22,
    },
}


def source(triple: str) -> str:
    is_linux = "linux" in triple
    text = _SOURCE.format(
        **vars(executable),
        **_ARCHITECTURES[native.architecture(triple)],
        keep_apart="call void @keep_apart(ptr %slot)" if is_linux else "",
        SPINS=SPINS,
        padding=_SLOT_BYTES - 72,
        base_mask=(1 << executable.BASE_BITS) - 1,
    )
    return text + _KEEP_APART if is_linux else text


class Runtime:
    def __init__(self) -> None:
        triple = native.host_triple()
        key = "jit runtime", source_digest("onert_jit"), native.compiler_version(), triple
        code = cached(key, lambda: native.compile_module(source(triple) + entry.SOURCE, triple))
        address, objects = ctypes.c_void_p, ctypes.py_object
        names = *entry.PYTHON_FUNCTIONS, *(f"PyThread_{name}" for name in _THREAD_FUNCTIONS)
        imports = {name: ctypes.cast(getattr(ctypes.pythonapi, name), address).value for name in names}
        self.library = native.load([code], ["fill", "move", "attach", "method", "run_stage", "run_table"], imports)
        new_function = ctypes.PYFUNCTYPE(objects, address, objects, address)(("PyCFunction_NewEx", ctypes.pythonapi))
        self.bound = lambda *state: new_function(self.library["method"], state, None)  # see @run in entry.py
        self.attach = ctypes.PYFUNCTYPE(None, address, objects)(self.library["attach"])
        self.run_stage = ctypes.CFUNCTYPE(None, address, address)(self.library["run_stage"])
        self._slots = (ctypes.c_char * (MOST_THREADS * _SLOT_BYTES)).from_buffer(
            mmap.mmap(-1, MOST_THREADS * _SLOT_BYTES, mmap.MAP_PRIVATE)
        )
        self.pool = ctypes.addressof(self._slots)
        # A child has no workers. Empty slots make the next run start new ones.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(self.pool, 0, len(self._slots)))
        # Workers outlive the interpreter, so their code and slots must too.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))


@once
def runtime() -> Runtime:
    return Runtime()
