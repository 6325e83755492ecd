"""The native half of stopping a loop on Ctrl-C or at a caller's word, as LLVM text.

Python runs signal handlers only on its main thread, with the GIL, which is too slow to take on each
trip of a loop. So a trip only reads a flag, which a thread sets ten times a second. That thread
sleeps for as long as nobody clears the flag.
"""

from __future__ import annotations

import ctypes
from string import Template

from scratchv.backends.llvm.context import field_address

INTERRUPTED = -1  # the status of a run that a handler's exception ended
EXPORTS = ("sv_interrupted", "sv_ring")
PYTHON_IMPORTS = (
    "Py_DecRef",
    "PyErr_CheckSignals",
    "PyErr_Fetch",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyObject_CallNoArgs",
    "PyThread_acquire_lock_timed",
    "PyThread_release_lock",
)
_PERIOD_MICROSECONDS = 100_000  # a busy Python thread makes each look wait 5 ms for the GIL


class Alarm(ctypes.Structure):
    _fields_ = (
        ("due", ctypes.c_int32),
        ("heard", ctypes.c_void_p),  # a lock, released when `due` is cleared
        ("never", ctypes.c_void_p),  # a lock that stays held: waiting for it is a portable sleep
        ("check", ctypes.c_void_p),  # a Python function that may raise, or null
    )


TEXT = Template("""
%Alarm = type { i32, ptr, ptr, ptr }

declare void @Py_DecRef(ptr)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallNoArgs(ptr)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)

; The whole life of the alarm's thread.
define void @sv_ring(ptr %alarm) nounwind {
entry:
  %heard.at = getelementptr %Alarm, ptr %alarm, i32 0, i32 1
  %never.at = getelementptr %Alarm, ptr %alarm, i32 0, i32 2
  %heard = load ptr, ptr %heard.at
  %never = load ptr, ptr %never.at
  br label %forever
forever:
  call i32 @PyThread_acquire_lock_timed(ptr %never, i64 $period, i32 0)
  store atomic i32 1, ptr %alarm monotonic, align 4
  call i32 @PyThread_acquire_lock_timed(ptr %heard, i64 -1, i32 0)
  br label %forever
}

; Runs the handlers of pending signals, and the check. If one raises, the context takes the error.
define i1 @sv_interrupted(ptr %context) nounwind {
entry:
  %alarm.at = $alarm
  %alarm = load ptr, ptr %alarm.at
  %heard.at = getelementptr %Alarm, ptr %alarm, i32 0, i32 1
  %heard = load ptr, ptr %heard.at
  store atomic i32 0, ptr %alarm monotonic, align 4
  call void @PyThread_release_lock(ptr %heard)

  %type = $raised
  %value = getelementptr ptr, ptr %type, i32 1
  %traceback = getelementptr ptr, ptr %type, i32 2
  %gil = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  %check.at = getelementptr %Alarm, ptr %alarm, i32 0, i32 3
  %check = load ptr, ptr %check.at
  %has.check = icmp ne ptr %check, null
  %calm = icmp eq i32 %status, 0
  %asks = and i1 %has.check, %calm
  br i1 %asks, label %ask, label %done
ask:
  %answer = call ptr @PyObject_CallNoArgs(ptr %check)
  call void @Py_DecRef(ptr %answer)
  br label %done
done:
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  call void @PyGILState_Release(i32 %gil)
  %error = load ptr, ptr %type
  %raised = icmp ne ptr %error, null
  ret i1 %raised
}
""").substitute(
    period=_PERIOD_MICROSECONDS, alarm=field_address("alarm"), raised=field_address("raised")
)
