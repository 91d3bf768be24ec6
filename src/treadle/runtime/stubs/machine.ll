; Runs a stub. It is the same code for every kernel and every version of CPython.
;
; A stub is a bytes object of 64-bit words:
;   how many references it may own, how many words it starts with, those words, its instructions.
; Registers are numbered from a frame pointer. Owned references lie below it, and the words from
; it upwards. Word 0 says whether the kernel has started, and words 1 to 4 are the arguments.
;
; An instruction is the address of some code, and then register numbers. Each function below returns
; the next instruction, or null to stop. assembler.py wraps it in code that jumps there.

declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyErr_Occurred()
declare ptr @PyEval_SaveThread()
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyList_New(i64)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i32 @PyErr_ExceptionMatches(ptr)
declare i32 @PyObject_IsTrue(ptr)
declare i64 @PyList_Size(ptr)
declare i64 @PyLong_AsLongLong(i64)
declare i64 @PyTuple_Size(i64)
declare void @PyErr_Clear()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)

; The register that an instruction's nth operand names.
define internal ptr @place(ptr %frame, ptr %at, i64 %n) alwaysinline {
  %operand = getelementptr i64, ptr %at, i64 %n
  %number = load i64, ptr %operand
  %place = getelementptr i64, ptr %frame, i64 %number
  ret ptr %place
}

define internal i64 @get(ptr %frame, ptr %at, i64 %n) alwaysinline {
  %place = call ptr @place(ptr %frame, ptr %at, i64 %n)
  %word = load i64, ptr %place
  ret i64 %word
}

; With a `select` here, each instruction would wait for the result of the one before.
define internal ptr @provided(i1 %good, ptr %next) alwaysinline {
  br i1 %good, label %on, label %off
on:
  ret ptr %next
off:
  call void asm sideeffect "", ""()
  ret ptr null
}

; Sets the first operand, and steps over an instruction of %length words if %good.
define internal ptr @give(ptr %frame, ptr %at, i64 %word, i64 %length, i1 %good) alwaysinline {
  %place = call ptr @place(ptr %frame, ptr %at, i64 1)
  store i64 %word, ptr %place
  %after = getelementptr i64, ptr %at, i64 %length
  %next = call ptr @provided(i1 %good, ptr %after)
  ret ptr %next
}

; result, source
define internal ptr @move(ptr %frame, ptr %at) alwaysinline {
  %word = call i64 @get(ptr %frame, ptr %at, i64 2)
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 3, i1 true)
  ret ptr %next
}

; result, register: the register's address
define internal ptr @locate(ptr %frame, ptr %at) alwaysinline {
  %place = call ptr @place(ptr %frame, ptr %at, i64 2)
  %word = ptrtoint ptr %place to i64
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 3, i1 true)
  ret ptr %next
}

; result, address, offset
define internal ptr @load(ptr %frame, ptr %at) alwaysinline {
  %base = call i64 @get(ptr %frame, ptr %at, i64 2)
  %offset = call i64 @get(ptr %frame, ptr %at, i64 3)
  %sum = add i64 %base, %offset
  %address = inttoptr i64 %sum to ptr
  %word = load i64, ptr %address, align 4
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 4, i1 true)
  ret ptr %next
}

; result, first, second, mask, wanted: goes on if whether they agree under the mask is as wanted
define internal ptr @compare(ptr %frame, ptr %at) alwaysinline {
  %first = call i64 @get(ptr %frame, ptr %at, i64 2)
  %second = call i64 @get(ptr %frame, ptr %at, i64 3)
  %mask = call i64 @get(ptr %frame, ptr %at, i64 4)
  %wanted = call i64 @get(ptr %frame, ptr %at, i64 5)
  %apart = xor i64 %first, %second
  %masked = and i64 %apart, %mask
  %agree = icmp eq i64 %masked, 0
  %word = zext i1 %agree to i64
  %good = icmp eq i64 %word, %wanted
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 6, i1 %good)
  ret ptr %next
}

; result, first, second, status: goes on unless they agree and the low half of the status is zero
define internal ptr @doubt(ptr %frame, ptr %at) alwaysinline {
  %first = call i64 @get(ptr %frame, ptr %at, i64 2)
  %second = call i64 @get(ptr %frame, ptr %at, i64 3)
  %status = call i64 @get(ptr %frame, ptr %at, i64 4)
  %apart = xor i64 %first, %second
  %failed = shl i64 %status, 32
  %word = or i64 %apart, %failed
  %good = icmp ne i64 %word, 0
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 5, i1 %good)
  ret ptr %next
}

; result, address, offset, expected, mask: `load`, and go on if they agree under the mask
define internal ptr @expect(ptr %frame, ptr %at) alwaysinline {
  call ptr @load(ptr %frame, ptr %at)
  %word = call i64 @get(ptr %frame, ptr %at, i64 1)
  %expected = call i64 @get(ptr %frame, ptr %at, i64 4)
  %mask = call i64 @get(ptr %frame, ptr %at, i64 5)
  %apart = xor i64 %word, %expected
  %masked = and i64 %apart, %mask
  %good = icmp eq i64 %masked, 0
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 6, i1 %good)
  ret ptr %next
}

; result, address, offset: `load` a Python int, and convert it
define internal ptr @integer(ptr %frame, ptr %at) alwaysinline {
  call ptr @load(ptr %frame, ptr %at)
  %object = call i64 @get(ptr %frame, ptr %at, i64 1)
  %word = call i64 @PyLong_AsLongLong(i64 %object)
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 4, i1 true)
  ret ptr %next
}

; result, function, three arguments. Every C calling convention lets a callee ignore extra ones.
define internal ptr @call(ptr %frame, ptr %at) alwaysinline {
  %address = call i64 @get(ptr %frame, ptr %at, i64 2)
  %a = call i64 @get(ptr %frame, ptr %at, i64 3)
  %b = call i64 @get(ptr %frame, ptr %at, i64 4)
  %c = call i64 @get(ptr %frame, ptr %at, i64 5)
  %function = inttoptr i64 %address to ptr
  %word = call i64 %function(i64 %a, i64 %b, i64 %c)
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 6, i1 true)
  ret ptr %next
}

; As `call`, but stops if the result is null.
define internal ptr @take(ptr %frame, ptr %at) alwaysinline {
  %after = call ptr @call(ptr %frame, ptr %at)
  %word = call i64 @get(ptr %frame, ptr %at, i64 1)
  %good = icmp ne i64 %word, 0
  %next = call ptr @provided(i1 %good, ptr %after)
  ret ptr %next
}

; As `take`, for a function that returns a borrowed reference.
define internal ptr @borrow(ptr %frame, ptr %at) alwaysinline {
  %next = call ptr @take(ptr %frame, ptr %at)
  %word = call i64 @get(ptr %frame, ptr %at, i64 1)
  %object = inttoptr i64 %word to ptr
  call void @Py_IncRef(ptr %object)
  ret ptr %next
}

; result, pointer, first size, rank, item size, alignment - 1, limit of a narrow span, expected.
; The strides follow the sizes. It goes on if the result is as expected. As in capture/arrays.py, it has
; bit 0 for a unit stride, bit 1 for an aligned array and bit 2 for a narrow one.
define internal ptr @describe(ptr %frame, ptr %at) alwaysinline {
entry:
  %pointer = call i64 @get(ptr %frame, ptr %at, i64 2)
  %sizes = call ptr @place(ptr %frame, ptr %at, i64 3)
  %rank = call i64 @get(ptr %frame, ptr %at, i64 4)
  %item = call i64 @get(ptr %frame, ptr %at, i64 5)
  %low.bits = call i64 @get(ptr %frame, ptr %at, i64 6)
  %limit = call i64 @get(ptr %frame, ptr %at, i64 7)
  %strides = getelementptr i64, ptr %sizes, i64 %rank
  br label %head
head:
  %axis = phi i64 [0, %entry], [%axis.next, %body]
  %span = phi i64 [%item, %entry], [%span.next, %body]
  %bits = phi i64 [%pointer, %entry], [%bits.next, %body]
  %empty = phi i1 [false, %entry], [%empty.next, %body]
  %unit = phi i1 [false, %entry], [%unit.next, %body]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %body, label %done
body:
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %size = load i64, ptr %size.at
  %stride = load i64, ptr %stride.at
  %none = icmp eq i64 %size, 0
  %short = icmp ule i64 %size, 1
  %packed = icmp eq i64 %stride, %item
  %unit.next = or i1 %short, %packed
  %empty.next = or i1 %empty, %none
  %stepped = select i1 %short, i64 0, i64 %stride
  %bits.next = or i64 %bits, %stepped
  ; Each factor and term is capped, so that nothing overflows.
  %steps = call i64 @llvm.usub.sat.i64(i64 %size, i64 1)
  %steps.capped = call i64 @llvm.umin.i64(i64 %steps, i64 2147483648)
  %length = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %length.least = call i64 @llvm.umax.i64(i64 %length, i64 1)
  %length.capped = call i64 @llvm.umin.i64(i64 %length.least, i64 2147483648)
  %term = mul i64 %steps.capped, %length.capped
  %term.capped = call i64 @llvm.umin.i64(i64 %term, i64 2147483648)
  %span.next = add i64 %span, %term.capped
  %axis.next = add i64 %axis, 1
  br label %head
done:
  %is.unit = or i1 %unit, %empty
  %stray = and i64 %bits, %low.bits
  %even = icmp eq i64 %stray, 0
  %is.aligned = or i1 %even, %empty
  %is.narrow = icmp ule i64 %span, %limit
  %bit0 = select i1 %is.unit, i64 1, i64 0
  %bit1 = select i1 %is.aligned, i64 2, i64 0
  %bit2 = select i1 %is.narrow, i64 4, i64 0
  %two = or i64 %bit0, %bit1
  %word = or i64 %two, %bit2
  %expected = call i64 @get(ptr %frame, ptr %at, i64 8)
  %good = icmp eq i64 %word, %expected
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 9, i1 %good)
  ret ptr %next
}

; result, pointer, first size, rank, item size, whether to stop at a broadcast axis. The result and
; the register after it get the array's bounds, which are zero if it is empty.
define internal ptr @span(ptr %frame, ptr %at) alwaysinline {
entry:
  %pointer = call i64 @get(ptr %frame, ptr %at, i64 2)
  %sizes = call ptr @place(ptr %frame, ptr %at, i64 3)
  %rank = call i64 @get(ptr %frame, ptr %at, i64 4)
  %item = call i64 @get(ptr %frame, ptr %at, i64 5)
  %strict = call i64 @get(ptr %frame, ptr %at, i64 6)
  %strides = getelementptr i64, ptr %sizes, i64 %rank
  %end = add i64 %pointer, %item
  br label %head
head:
  %axis = phi i64 [0, %entry], [%axis.next, %body]
  %low = phi i64 [%pointer, %entry], [%low.next, %body]
  %high = phi i64 [%end, %entry], [%high.next, %body]
  %empty = phi i1 [false, %entry], [%empty.next, %body]
  %broadcast = phi i1 [false, %entry], [%broadcast.next, %body]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %body, label %done
body:
  %size.at = getelementptr i64, ptr %sizes, i64 %axis
  %stride.at = getelementptr i64, ptr %strides, i64 %axis
  %size = load i64, ptr %size.at
  %stride = load i64, ptr %stride.at
  %steps = sub i64 %size, 1
  %reach = mul i64 %steps, %stride
  %back = call i64 @llvm.smin.i64(i64 %reach, i64 0)
  %forth = call i64 @llvm.smax.i64(i64 %reach, i64 0)
  %low.next = add i64 %low, %back
  %high.next = add i64 %high, %forth
  %none = icmp eq i64 %size, 0
  %empty.next = or i1 %empty, %none
  %several = icmp ugt i64 %size, 1
  %still = icmp eq i64 %stride, 0
  %repeats = and i1 %several, %still
  %broadcast.next = or i1 %broadcast, %repeats
  %axis.next = add i64 %axis, 1
  br label %head
done:
  %first = select i1 %empty, i64 0, i64 %low
  %last = select i1 %empty, i64 0, i64 %high
  %result = call ptr @place(ptr %frame, ptr %at, i64 1)
  %second = getelementptr i64, ptr %result, i64 1
  store i64 %last, ptr %second
  %lenient = icmp eq i64 %strict, 0
  %plain = xor i1 %broadcast, true
  %good = or i1 %lenient, %plain
  %next = call ptr @give(ptr %frame, ptr %at, i64 %first, i64 7, i1 %good)
  ret ptr %next
}

; result, bounds, the first of some pairs of bounds, how many, expected: counts those that it meets
define internal ptr @crowd(ptr %frame, ptr %at) alwaysinline {
entry:
  %own = call ptr @place(ptr %frame, ptr %at, i64 2)
  %pairs = call ptr @place(ptr %frame, ptr %at, i64 3)
  %count = call i64 @get(ptr %frame, ptr %at, i64 4)
  %own.end = getelementptr i64, ptr %own, i64 1
  %low = load i64, ptr %own
  %high = load i64, ptr %own.end
  br label %pair
pair:
  %n = phi i64 [0, %entry], [%n.next, %pair]
  %met = phi i64 [0, %entry], [%met.next, %pair]
  %start.at = getelementptr [2 x i64], ptr %pairs, i64 %n, i64 0
  %end.at = getelementptr [2 x i64], ptr %pairs, i64 %n, i64 1
  %start = load i64, ptr %start.at
  %end = load i64, ptr %end.at
  %before = icmp ult i64 %low, %end
  %after = icmp ult i64 %start, %high
  %meets = and i1 %before, %after
  %one = zext i1 %meets to i64
  %met.next = add i64 %met, %one
  %n.next = add i64 %n, 1
  %more = icmp ult i64 %n.next, %count
  br i1 %more, label %pair, label %done
done:
  %expected = call i64 @get(ptr %frame, ptr %at, i64 5)
  %good = icmp eq i64 %met.next, %expected
  %next = call ptr @give(ptr %frame, ptr %at, i64 %met.next, i64 6, i1 %good)
  ret ptr %next
}

; result, shape, strides, the offset of a tuple's items, item size: goes on if the two tuples of ints
; describe a C-ordered array with no gaps
define internal ptr @packed(ptr %frame, ptr %at) alwaysinline {
entry:
  %shape = call i64 @get(ptr %frame, ptr %at, i64 2)
  %strides = call i64 @get(ptr %frame, ptr %at, i64 3)
  %items = call i64 @get(ptr %frame, ptr %at, i64 4)
  %item = call i64 @get(ptr %frame, ptr %at, i64 5)
  %rank = call i64 @PyTuple_Size(i64 %shape)
  br label %head
head:
  %left = phi i64 [%rank, %entry], [%axis, %body]
  %step = phi i64 [%item, %entry], [%step.next, %body]
  %good = phi i1 [true, %entry], [%good.next, %body]
  %more = icmp sgt i64 %left, 0
  br i1 %more, label %body, label %done
body:
  %axis = sub i64 %left, 1
  %size = call i64 @item(i64 %shape, i64 %items, i64 %axis)
  %stride = call i64 @item(i64 %strides, i64 %items, i64 %axis)
  %short = icmp ule i64 %size, 1
  %close = icmp eq i64 %stride, %step
  %fits = or i1 %short, %close
  %good.next = and i1 %good, %fits
  %factor = select i1 %short, i64 1, i64 %size
  %step.next = mul i64 %step, %factor
  br label %head
done:
  %next = call ptr @give(ptr %frame, ptr %at, i64 %step, i64 6, i1 %good)
  ret ptr %next
}

define internal i64 @item(i64 %tuple, i64 %items, i64 %n) alwaysinline {
  %sum = add i64 %tuple, %items
  %first = inttoptr i64 %sum to ptr
  %place = getelementptr i64, ptr %first, i64 %n
  %object = load i64, ptr %place
  %word = call i64 @PyLong_AsLongLong(i64 %object)
  ret i64 %word
}

; result, address, offset, first register, how many, distance: jumps over so many words of
; instructions if the words in memory are the same as those registers
define internal ptr @skip(ptr %frame, ptr %at) alwaysinline {
entry:
  %base = call i64 @get(ptr %frame, ptr %at, i64 2)
  %offset = call i64 @get(ptr %frame, ptr %at, i64 3)
  %registers = call ptr @place(ptr %frame, ptr %at, i64 4)
  %count = call i64 @get(ptr %frame, ptr %at, i64 5)
  %sum = add i64 %base, %offset
  %words = inttoptr i64 %sum to ptr
  %after = getelementptr i64, ptr %at, i64 7
  br label %head
head:
  %n = phi i64 [0, %entry], [%n.next, %body]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %body, label %same
body:
  %word.at = getelementptr i64, ptr %words, i64 %n
  %expected.at = getelementptr i64, ptr %registers, i64 %n
  %word = load i64, ptr %word.at
  %expected = load i64, ptr %expected.at
  %n.next = add i64 %n, 1
  %agree = icmp eq i64 %word, %expected
  br i1 %agree, label %head, label %different
same:
  %distance = call i64 @get(ptr %frame, ptr %at, i64 6)
  %beyond = getelementptr i64, ptr %after, i64 %distance
  ret ptr %beyond
different:
  ret ptr %after
}

; result, first, second, third: first * second + third
define internal ptr @multiply(ptr %frame, ptr %at) alwaysinline {
  %first = call i64 @get(ptr %frame, ptr %at, i64 2)
  %second = call i64 @get(ptr %frame, ptr %at, i64 3)
  %third = call i64 @get(ptr %frame, ptr %at, i64 4)
  %product = mul i64 %first, %second
  %word = add i64 %product, %third
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 5, i1 true)
  ret ptr %next
}

; result, function, eleven arguments: starts the kernel, without the GIL.
define internal ptr @launch(ptr %frame, ptr %at) alwaysinline {
  %address = call i64 @get(ptr %frame, ptr %at, i64 2)
  %a = call i64 @get(ptr %frame, ptr %at, i64 3)
  %b = call i64 @get(ptr %frame, ptr %at, i64 4)
  %c = call i64 @get(ptr %frame, ptr %at, i64 5)
  %d = call i64 @get(ptr %frame, ptr %at, i64 6)
  %e = call i64 @get(ptr %frame, ptr %at, i64 7)
  %f = call i64 @get(ptr %frame, ptr %at, i64 8)
  %g = call i64 @get(ptr %frame, ptr %at, i64 9)
  %h = call i64 @get(ptr %frame, ptr %at, i64 10)
  %i = call i64 @get(ptr %frame, ptr %at, i64 11)
  %j = call i64 @get(ptr %frame, ptr %at, i64 12)
  %k = call i64 @get(ptr %frame, ptr %at, i64 13)
  store i64 1, ptr %frame
  %function = inttoptr i64 %address to ptr
  %thread = call ptr @PyEval_SaveThread()
  %word = call i64 %function(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f,
                             i64 %g, i64 %h, i64 %i, i64 %j, i64 %k)
  call void @PyEval_RestoreThread(ptr %thread)
  %next = call ptr @give(ptr %frame, ptr %at, i64 %word, i64 14, i1 true)
  ret ptr %next
}

define internal ptr @stop(ptr %frame, ptr %at) alwaysinline {
  ret ptr null
}

; A METH_FASTCALL function of four arguments, whose `self` is a tuple of the stub, the class
; `Exception`, and objects that only Python looks at. It returns whether the kernel started.
; An exception before that only means a failed guard, unless it is one like KeyboardInterrupt.
; native.py adds the attributes, which depend on the system.
define ptr @run(ptr %self, ptr %arguments, i64 %count) #0 {
entry:
  %bytes = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %stub = call ptr @PyBytes_AsString(ptr %bytes)
  %owned = load i64, ptr %stub
  %words.at = getelementptr i64, ptr %stub, i64 1
  %words = load i64, ptr %words.at
  %initial = getelementptr i64, ptr %stub, i64 2
  %first = getelementptr i64, ptr %initial, i64 %words
  %total = add i64 %owned, %words
  %registers = alloca i64, i64 %total
  %frame = getelementptr i64, ptr %registers, i64 %owned
  %owned.bytes = shl i64 %owned, 3
  %words.bytes = shl i64 %words, 3
  call void @llvm.memset.p0.i64(ptr %registers, i8 0, i64 %owned.bytes, i1 false)
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %initial, i64 %words.bytes, i1 false)
  %given = getelementptr i64, ptr %frame, i64 1
  call void @llvm.memcpy.p0.p0.i64(ptr %given, ptr %arguments, i64 32, i1 false)
  %instruction = load ptr, ptr %first
  call void %instruction(ptr %frame, ptr %first)
  br label %release
release:
  %register = phi ptr [%registers, %entry], [%register.next, %drop]
  %released = icmp eq ptr %register, %frame
  br i1 %released, label %finish, label %drop
drop:
  %object = load ptr, ptr %register
  call void @Py_DecRef(ptr %object)
  %register.next = getelementptr i64, ptr %register, i64 1
  br label %release
finish:
  %started = load i64, ptr %frame
  %error = call ptr @PyErr_Occurred()
  %calm = icmp eq ptr %error, null
  br i1 %calm, label %answer, label %raised
raised:
  %ordinary = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %matches = call i32 @PyErr_ExceptionMatches(ptr %ordinary)
  %is.ordinary = icmp ne i32 %matches, 0
  %early = icmp eq i64 %started, 0
  %missed = and i1 %is.ordinary, %early
  br i1 %missed, label %forget, label %propagate
forget:
  call void @PyErr_Clear()
  br label %answer
answer:
  %result = call ptr @PyBool_FromLong(i64 %started)
  ret ptr %result
propagate:
  ret ptr null
}

; A METH_VARARGS | METH_KEYWORDS function that calls a `tr.jit` function. Its `self` is a tuple of a
; stub's own `self`, that stub's function and range, what to call if it does not start, and None.
define ptr @call_function(ptr %self, ptr %arguments, ptr %keywords) #0 {
entry:
  %given = alloca [4 x ptr]
  %plain = icmp eq ptr %keywords, null
  br i1 %plain, label %list, label %slow
list:
  %found = call ptr @PyList_New(i64 0)
  %no.list = icmp eq ptr %found, null
  br i1 %no.list, label %raised, label %try
try:
  %stub = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %function = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %range = call ptr @PyTuple_GetItem(ptr %self, i64 2)
  %second = getelementptr ptr, ptr %given, i64 1
  %third = getelementptr ptr, ptr %given, i64 2
  %fourth = getelementptr ptr, ptr %given, i64 3
  store ptr %function, ptr %given
  store ptr %arguments, ptr %second
  store ptr %range, ptr %third
  store ptr %found, ptr %fourth
  %answer = call ptr @run(ptr %stub, ptr %given, i64 4)
  %failed = icmp eq ptr %answer, null
  br i1 %failed, label %failure, label %answered
answered:
  %truth = call i32 @PyObject_IsTrue(ptr %answer)
  call void @Py_DecRef(ptr %answer)
  %missed = icmp eq i32 %truth, 0
  br i1 %missed, label %miss, label %ran
ran:
  %count = call i64 @PyList_Size(ptr %found)
  %empty = icmp eq i64 %count, 0
  br i1 %empty, label %nothing, label %last
nothing:
  %none = call ptr @PyTuple_GetItem(ptr %self, i64 4)
  br label %give
last:
  %place = sub i64 %count, 1
  %item = call ptr @PyList_GetItem(ptr %found, i64 %place)
  br label %give
give:
  %result = phi ptr [%none, %nothing], [%item, %last]
  call void @Py_IncRef(ptr %result)
  call void @Py_DecRef(ptr %found)
  ret ptr %result
miss:
  call void @Py_DecRef(ptr %found)
  br label %slow
slow:
  %fallback = call ptr @PyTuple_GetItem(ptr %self, i64 3)
  %other = call ptr @PyObject_Call(ptr %fallback, ptr %arguments, ptr %keywords)
  ret ptr %other
failure:
  call void @Py_DecRef(ptr %found)
  br label %raised
raised:
  ret ptr null
}
