; How a running kernel calls into Python: to let signal handlers run, and to print.
;
; %data is the launch data, laid out in compiler/job.py. An exception from Python is kept there,
; and ends the launch as a failed check does. native.py fills in the names in capitals.

declare i32 @PyErr_CheckSignals()
declare i32 @PyGILState_Ensure()
declare i32 @timespec_get(ptr, i32)
declare i64 @PyThread_get_thread_ident()
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare void @PyErr_Clear()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyGILState_Release(i32)
declare void @Py_DecRef(ptr)

; Python runs signal handlers on its main thread alone. pool.py says which that is.
@main_thread = global i64 0
@last_look = internal global i64 0

; Moves the thread's exception into the data. It takes the place of a failed check, but not of
; an earlier exception.
define void @keep_exception(ptr %data) nounwind {
  %was = atomicrmw xchg ptr %data, i64 RAISED monotonic
  %second = icmp eq i64 %was, RAISED
  br i1 %second, label %drop, label %keep
drop:
  call void @PyErr_Clear()
  ret void
keep:
  %type = getelementptr i64, ptr %data, i64 RECORD_WORDS
  %value = getelementptr i64, ptr %type, i64 1
  %traceback = getelementptr i64, ptr %type, i64 2
  call void @PyErr_Fetch(ptr %type, ptr %value, ptr %traceback)
  ret void
}

; Returns whether the launch has ended. On the main thread it first runs the handlers of pending
; signals, at most eight times a second, since a busy Python thread keeps the GIL for 5 ms.
define i32 @poll_signals(ptr %data) nounwind {
entry:
  %time = alloca [2 x i64]
  %thread = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @main_thread
  %apart = xor i64 %thread, %main
  %told = and i64 %apart, LONG_MASK
  %is.main = icmp eq i64 %told, 0
  br i1 %is.main, label %clock, label %answer
clock:
  call i32 @timespec_get(ptr %time, i32 1)
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %nanoseconds = load i32, ptr %nanoseconds.at
  %eighth.short = udiv i32 %nanoseconds, 125000000
  %eighth = zext i32 %eighth.short to i64
  %whole = shl i64 %seconds, 3
  %now = or i64 %whole, %eighth
  %last = load i64, ptr @last_look
  %due = icmp ne i64 %now, %last
  br i1 %due, label %look, label %answer
look:
  store i64 %now, ptr @last_look
  %state = call i32 @PyGILState_Ensure()
  %status = call i32 @PyErr_CheckSignals()
  %calm = icmp eq i32 %status, 0
  br i1 %calm, label %release, label %raised
raised:
  call void @keep_exception(ptr %data)
  br label %release
release:
  call void @PyGILState_Release(i32 %state)
  br label %answer
answer:
  %failure = load atomic i64, ptr %data monotonic, align 8
  %failed = icmp ne i64 %failure, 0
  %ended = zext i1 %failed to i32
  ret i32 %ended
}

; Hands a record to the launch's printer, and returns whether the launch has ended.
define i32 @treadle_print(ptr %data, ptr %record) nounwind {
entry:
  %exception = getelementptr i64, ptr %data, i64 RECORD_WORDS
  %printer.at = getelementptr i64, ptr %exception, i64 -1
  %printer = load ptr, ptr %printer.at
  %size = shl i64 RECORD_WORDS, 3
  %state = call i32 @PyGILState_Ensure()
  %bytes = call ptr @PyBytes_FromStringAndSize(ptr %record, i64 %size)
  %no.bytes = icmp eq ptr %bytes, null
  br i1 %no.bytes, label %raised, label %print
print:
  %result = call ptr @PyObject_CallOneArg(ptr %printer, ptr %bytes)
  call void @Py_DecRef(ptr %bytes)
  call void @Py_DecRef(ptr %result)
  %no.result = icmp eq ptr %result, null
  br i1 %no.result, label %raised, label %release
raised:
  call void @keep_exception(ptr %data)
  br label %release
release:
  call void @PyGILState_Release(i32 %state)
  %ended = call i32 @poll_signals(ptr %data)
  ret i32 %ended
}
