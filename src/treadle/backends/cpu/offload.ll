; What host code calls where a function's arrays are on an accelerator: see runtime/offloading.py.
;
; The words are the session, the number of an `Offload`, and its arguments. Results take their place.
;   session: 0 the Python object, 1 the device's native function or null, 2 that one's queue,
;            3 a count of calls, 4 how many blocks there are, 5 the address and size of each
; The device's function takes its queue and the same words, and returns whether it has served them.

declare i32 @PyGILState_Ensure()
declare i64 @PyBytes_Size(ptr)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBytes_FromStringAndSize(ptr, i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare void @PyGILState_Release(i32)
declare void @Py_DecRef(ptr)
declare i32 @poll_signals(ptr)
declare void @keep_exception(ptr)

define internal i64 @word(ptr %words, i64 %n) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %n
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @pointer(ptr %words, i64 %n) alwaysinline {
  %at = getelementptr ptr, ptr %words, i64 %n
  %pointer = load ptr, ptr %at
  ret ptr %pointer
}

; Gives a dead block of about the right size, if there is one. The roots start at word 4.
define internal i1 @reuse(ptr %session, ptr %words, i64 %count) nounwind {
entry:
  %bytes = call i64 @word(ptr %words, i64 2)
  %quarter = lshr i64 %bytes, 2
  %slack = add i64 %quarter, 1024
  %total = call i64 @word(ptr %session, i64 4)
  %blocks = call ptr @pointer(ptr %session, i64 5)
  br label %look
look:
  %n = phi i64 [0, %entry], [%next, %test], [%next, %compare]
  %more = icmp ult i64 %n, %total
  br i1 %more, label %test, label %none
test:
  %next = add i64 %n, 1
  %block = getelementptr [2 x i64], ptr %blocks, i64 %n
  %address = call i64 @word(ptr %block, i64 0)
  %capacity = call i64 @word(ptr %block, i64 1)
  %spare = sub i64 %capacity, %bytes
  %fits = icmp ule i64 %spare, %slack
  br i1 %fits, label %roots, label %look
roots:
  %k = phi i64 [4, %test], [%k.next, %compare]
  %left = icmp ult i64 %k, %count
  br i1 %left, label %compare, label %found
compare:
  %k.next = add i64 %k, 1
  %root = call i64 @word(ptr %words, i64 %k)
  %live = icmp eq i64 %root, %address
  br i1 %live, label %look, label %roots
found:
  store i64 %address, ptr %words
  ret i1 true
none:
  ret i1 false
}

; Returns whether the call has ended.
define i32 @treadle_offload(ptr %data, ptr %words, i64 %count) nounwind {
entry:
  %session = call ptr @pointer(ptr %words, i64 0)
  %action = call i64 @word(ptr %words, i64 1)
  %allocates = icmp eq i64 %action, 0
  br i1 %allocates, label %allocate, label %other
allocate:
  %reused = call i1 @reuse(ptr %session, ptr %words, i64 %count)
  br i1 %reused, label %done, label %ask
other:
  %quick = call ptr @pointer(ptr %session, i64 1)
  %lacking = icmp eq ptr %quick, null
  br i1 %lacking, label %ask, label %try
try:
  %queue = call ptr @pointer(ptr %session, i64 2)
  %served = call i32 %quick(ptr %queue, ptr %words, i64 %count)
  %missed = icmp eq i32 %served, 0
  br i1 %missed, label %ask, label %tally
tally:
  %calls.at = getelementptr i64, ptr %session, i64 3
  %before = load i64, ptr %calls.at
  %calls = add i64 %before, 1
  store i64 %calls, ptr %calls.at
  %phase = and i64 %calls, 7
  %due = icmp eq i64 %phase, 0
  br i1 %due, label %poll, label %done
poll:
  %ended = call i32 @poll_signals(ptr %data)
  ret i32 %ended
done:
  ret i32 0
ask:
  %server = call ptr @pointer(ptr %session, i64 0)
  %size = shl i64 %count, 3
  %gil = call i32 @PyGILState_Ensure()
  %question = call ptr @PyBytes_FromStringAndSize(ptr %words, i64 %size)
  %no.question = icmp eq ptr %question, null
  br i1 %no.question, label %raised, label %call
call:
  %answer = call ptr @PyObject_CallOneArg(ptr %server, ptr %question)
  call void @Py_DecRef(ptr %question)
  %no.answer = icmp eq ptr %answer, null
  br i1 %no.answer, label %raised, label %copy
copy:
  %bytes = call ptr @PyBytes_AsString(ptr %answer)
  %length = call i64 @PyBytes_Size(ptr %answer)
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %bytes, i64 %length, i1 false)
  call void @Py_DecRef(ptr %answer)
  call void @PyGILState_Release(i32 %gil)
  ret i32 0
raised:
  call void @keep_exception(ptr %data)
  call void @PyGILState_Release(i32 %gil)
  ret i32 1
}
