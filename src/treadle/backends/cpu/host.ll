; What the host code of a `tr.jit` function calls: memory, launches, and requests to Python.
;
; Each takes the call's state and some words, which compiler/requests.py lays out, and puts its
; results in their place. It returns whether the call has ended, as after a failed check.
;
; Arrays lie in blocks. Every allocation names the pointers that are still live, so the other
; blocks are free to be used again. Once Python has seen a block, an object owns its memory.

declare i32 @PyGILState_Ensure()
declare i32 @PyList_Append(ptr, ptr)
declare i32 @PyList_SetSlice(ptr, i64, i64, ptr)
declare i64 @PyBytes_Size(ptr)
declare i64 @PyList_Size(ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyCapsule_GetPointer(ptr, ptr)
declare ptr @PyCapsule_New(ptr, ptr, ptr)
declare ptr @PyComplex_FromDoubles(double, double)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyList_AsTuple(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare void @PyGILState_Release(i32)
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare ptr @calloc(i64, i64)
declare ptr @malloc(i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)
declare i32 @poll_signals(ptr)
declare void @keep_exception(ptr)
declare void @run(ptr, i64, i64, ptr, ptr, i64)
declare void @run_alone(ptr, i64, i64, ptr)
declare void @run_undivided(ptr, i64, i64, ptr, ptr, i64)

; NumPy's C API, and where an ndarray keeps its data and its flags. host.py fills them in.
@array_type = global ptr null
@new_array = global ptr null
@new_scalar = global ptr null
@set_base = global ptr null
@data_field = global i64 0
@flags_field = global i64 0

; 0 launch data, 1 pool, 2 threads, 3 a tuple of the server, dtypes and names, 4 the list of leaves,
; 5 how many blocks there are, 6 for how many there is room, 7 the blocks, 8 work until a poll.
; For heap.ll: 9 to 11 the same of the held blocks, 12 how many are in their hash table, 13 what is
; to be paid until a collection, 14 how many are to be scanned. For runtime/containers/: 15 what
; to call at the end, 16 `hold`, 17 `box_array`. 18 counts wide launches. The first 16 blocks follow.
%State = type { ptr, ptr, i64, ptr, ptr, i64, i64, ptr, i64, [10 x i64], [16 x %Block] }
; 0 pointer, 1 capacity, 2 what malloc gave, 3 owner, 4 whether it lasts to the end of the call
%Block = type { ptr, i64, ptr, ptr, i64 }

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

define internal void @set_word(ptr %words, i64 %n, i64 %word) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %n
  store i64 %word, ptr %at
  ret void
}

define internal void @set_pointer(ptr %words, i64 %n, ptr %pointer) alwaysinline {
  %at = getelementptr ptr, ptr %words, i64 %n
  store ptr %pointer, ptr %at
  ret void
}

define internal ptr @block(ptr %state, i64 %n) alwaysinline {
  %blocks = call ptr @pointer(ptr %state, i64 7)
  %block = getelementptr %Block, ptr %blocks, i64 %n
  ret ptr %block
}

; The block at an address, or null. The newest are the likeliest.
define internal ptr @find(ptr %state, ptr %wanted) nounwind {
entry:
  %count = call i64 @word(ptr %state, i64 5)
  br label %look
look:
  %left = phi i64 [%count, %entry], [%n, %test]
  %none = icmp eq i64 %left, 0
  br i1 %none, label %missing, label %test
test:
  %n = sub i64 %left, 1
  %block = call ptr @block(ptr %state, i64 %n)
  %own = call ptr @pointer(ptr %block, i64 0)
  %same = icmp eq ptr %own, %wanted
  br i1 %same, label %found, label %look
found:
  ret ptr %block
missing:
  ret ptr null
}

; The roots are the words from 2 up to %count.
define internal i1 @is_live(ptr %block, ptr %words, i64 %count) alwaysinline {
entry:
  %own = call ptr @pointer(ptr %block, i64 0)
  %lasts = call i64 @word(ptr %block, i64 4)
  %pinned = icmp ne i64 %lasts, 0
  br i1 %pinned, label %live, label %look
look:
  %n = phi i64 [2, %entry], [%next, %test]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %test, label %dead
test:
  %root = call ptr @pointer(ptr %words, i64 %n)
  %next = add i64 %n, 1
  %same = icmp eq ptr %root, %own
  br i1 %same, label %live, label %look
live:
  ret i1 true
dead:
  ret i1 false
}

define internal void @release(ptr %block) nounwind {
  %owner = call ptr @pointer(ptr %block, i64 3)
  %unowned = icmp eq ptr %owner, null
  br i1 %unowned, label %free, label %drop
free:
  %memory = call ptr @pointer(ptr %block, i64 2)
  call void @free(ptr %memory)
  ret void
drop:
  %gil = call i32 @PyGILState_Ensure()
  call void @Py_DecRef(ptr %owner)
  call void @PyGILState_Release(i32 %gil)
  ret void
}

; Releases the dead blocks, but for up to 32 of at most 16 KB.
define internal void @sweep(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %total = call i64 @word(ptr %state, i64 5)
  br label %look
look:
  %n = phi i64 [0, %entry], [%next, %keep], [%next, %drop]
  %kept = phi i64 [0, %entry], [%kept.next, %keep], [%kept, %drop]
  %spare = phi i64 [0, %entry], [%spare.now, %keep], [%spare, %drop]
  %next = add i64 %n, 1
  %more = icmp ult i64 %n, %total
  br i1 %more, label %test, label %done
test:
  %block = call ptr @block(ptr %state, i64 %n)
  %live = call i1 @is_live(ptr %block, ptr %words, i64 %count)
  br i1 %live, label %keep, label %dead
dead:
  %capacity = call i64 @word(ptr %block, i64 1)
  %owner = call ptr @pointer(ptr %block, i64 3)
  %small = icmp ule i64 %capacity, 16384
  %unowned = icmp eq ptr %owner, null
  %few = icmp ult i64 %spare, 32
  %useful = and i1 %small, %unowned
  %wanted = and i1 %useful, %few
  %spare.next = add i64 %spare, 1
  br i1 %wanted, label %keep, label %drop
keep:
  %spare.now = phi i64 [%spare, %test], [%spare.next, %dead]
  %place = call ptr @block(ptr %state, i64 %kept)
  %fields = load %Block, ptr %block
  store %Block %fields, ptr %place
  %kept.next = add i64 %kept, 1
  br label %look
drop:
  call void @release(ptr %block)
  br label %look
done:
  call void @set_word(ptr %state, i64 5, i64 %kept)
  ret void
}

; Returns false if there is no memory for the table. Its first 16 entries are on the stack.
define internal i1 @enrol(ptr %state, ptr %pointer, i64 %capacity, ptr %memory, ptr %owner) #0 {
entry:
  %count = call i64 @word(ptr %state, i64 5)
  %room = call i64 @word(ptr %state, i64 6)
  %full = icmp eq i64 %count, %room
  br i1 %full, label %grow, label %add
grow:
  %old = call ptr @pointer(ptr %state, i64 7)
  %first = icmp eq i64 %room, 16
  %movable = select i1 %first, ptr null, ptr %old
  %bytes = mul i64 %room, 80
  %new = call ptr @realloc(ptr %movable, i64 %bytes)
  %none = icmp eq ptr %new, null
  br i1 %none, label %failed, label %grown
grown:
  %copied = select i1 %first, i64 640, i64 0
  call void @llvm.memcpy.p0.p0.i64(ptr %new, ptr %old, i64 %copied, i1 false)
  %doubled = shl i64 %room, 1
  call void @set_word(ptr %state, i64 6, i64 %doubled)
  call void @set_pointer(ptr %state, i64 7, ptr %new)
  br label %add
add:
  %block = call ptr @block(ptr %state, i64 %count)
  call void @set_pointer(ptr %block, i64 0, ptr %pointer)
  call void @set_word(ptr %block, i64 1, i64 %capacity)
  call void @set_pointer(ptr %block, i64 2, ptr %memory)
  call void @set_pointer(ptr %block, i64 3, ptr %owner)
  call void @set_word(ptr %block, i64 4, i64 0)
  %more = add i64 %count, 1
  call void @set_word(ptr %state, i64 5, i64 %more)
  ret i1 true
failed:
  ret i1 false
}

; words: bytes, whether they are to be zeros, the roots. Gives the pointer, or null.
define i32 @treadle_allocate(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %bytes = call i64 @word(ptr %words, i64 0)
  %zeroed = call i64 @word(ptr %words, i64 1)
  %clears = icmp ne i64 %zeroed, 0
  %total = call i64 @word(ptr %state, i64 5)
  %quarter = lshr i64 %bytes, 2
  %slack = add i64 %quarter, 1024
  br label %look
look:
  %left = phi i64 [%total, %entry], [%n, %test], [%n, %suits]
  %none = icmp eq i64 %left, 0
  br i1 %none, label %fresh, label %test
test:
  %n = sub i64 %left, 1
  %block = call ptr @block(ptr %state, i64 %n)
  %capacity = call i64 @word(ptr %block, i64 1)
  %owner = call ptr @pointer(ptr %block, i64 3)
  %spare = sub i64 %capacity, %bytes
  %fits = icmp ule i64 %spare, %slack
  %unowned = icmp eq ptr %owner, null
  %usable = and i1 %fits, %unowned
  br i1 %usable, label %suits, label %look
suits:
  %live = call i1 @is_live(ptr %block, ptr %words, i64 %count)
  br i1 %live, label %look, label %reuse
reuse:
  %old = call ptr @pointer(ptr %block, i64 0)
  store ptr %old, ptr %words
  br i1 %clears, label %clear, label %done
clear:
  call void @llvm.memset.p0.i64(ptr %old, i8 0, i64 %bytes, i1 false)
  br label %done
fresh:
  call void @sweep(ptr %state, ptr %words, i64 %count)
  call void @collect_held(ptr %state, ptr %words, i64 %count)
  store ptr null, ptr %words
  ; Small arrays get room to grow. Large ones are staggered, or they would share cache sets.
  %large = icmp ugt i64 %bytes, 65536
  %eighth = lshr i64 %bytes, 3
  %growth = select i1 %large, i64 0, i64 %eighth
  %roomy = add i64 %bytes, %growth
  %given = or i64 %roomy, 63
  %others = call i64 @word(ptr %state, i64 5)
  %turn = and i64 %others, 7
  %step = select i1 %large, i64 448, i64 0
  %stagger = mul i64 %turn, %step
  %padding = add i64 %stagger, 64
  %size = add i64 %given, %padding
  br i1 %clears, label %zeros, label %junk
zeros:
  %cleared = call ptr @calloc(i64 %size, i64 1)
  br label %got
junk:
  %plain = call ptr @malloc(i64 %size)
  br label %got
got:
  %memory = phi ptr [%cleared, %zeros], [%plain, %junk]
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %done, label %align
align:
  call void @advise(ptr %memory, i64 %size)
  %padded = getelementptr i8, ptr %memory, i64 %padding
  %new = call ptr @llvm.ptrmask.p0.i64(ptr %padded, i64 -64)
  %known = call i1 @enrol(ptr %state, ptr %new, i64 %given, ptr %memory, ptr null)
  br i1 %known, label %give, label %undo
give:
  store ptr %new, ptr %words
  br label %done
undo:
  call void @free(ptr %memory)
  br label %done
done:
  ret i32 0
}

; words: two that are unused, the roots
define i32 @treadle_collect(ptr %state, ptr %words, i64 %count) nounwind {
  call void @sweep(ptr %state, ptr %words, i64 %count)
  call void @collect_held(ptr %state, ptr %words, i64 %count)
  ret i32 0
}

; BLAS's threads spin after a call, and ours would fight them for the cores, at a cost of several
; times the call. So the launches after one stay on one thread until their work has used up this,
; which starts as the call's nanoseconds. A unit of work takes well under one.
@blas_time = global i64 0

; Runs a kernel on its own launch data, as `CpuProgram.schedule` would. %cost is that of a unit.
; Waiting workers make smaller shares pay than after a call from Python. After eight wide launches,
; they are surely waiting, and moving an array between their caches would cost more than its work.
; So each launch is then on one thread or on at least 16, which share like ranges alike.
define i32 @treadle_launch(ptr %state, ptr %own, ptr %kernel, i64 %units, i64 %cost,
                           i64 %greedy) nounwind {
entry:
  %data = call ptr @pointer(ptr %state, i64 0)
  %printer.at = sub i64 RECORD_WORDS, 1
  %printer = call ptr @pointer(ptr %data, i64 %printer.at)
  call void @set_pointer(ptr %own, i64 %printer.at, ptr %printer)
  store i64 0, ptr %own
  %counted = call i64 @llvm.umin.i64(i64 %units, i64 2147483647)
  %each = call i64 @llvm.umin.i64(i64 %cost, i64 2147483647)
  %work = mul i64 %counted, %each
  %wide = icmp uge i64 %units, 768
  %step = zext i1 %wide to i64
  call void @add_to_word(ptr %state, i64 18, i64 %step)
  %launches = call i64 @word(ptr %state, i64 18)
  %steady = icmp ugt i64 %launches, 8
  %shared = and i1 %steady, %wide
  %light = icmp ult i64 %work, 32768
  %own.work = xor i1 %shared, true
  %small = and i1 %light, %own.work
  br i1 %small, label %direct, label %large
direct:
  call i32 %kernel(ptr %own, i64 0, i64 %units, ptr null, i64 0, i64 0)
  br label %ran
large:
  %limit = udiv i64 524288, %each
  %longest = call i64 @llvm.umax.i64(i64 %limit, i64 1)
  %available = call i64 @word(ptr %state, i64 2)
  %paying = lshr i64 %work, 13
  %fewest = select i1 %steady, i64 16, i64 1
  %shares = call i64 @llvm.umax.i64(i64 %paying, i64 %fewest)
  %useful = call i64 @llvm.umin.i64(i64 %shares, i64 %units)
  %threads = call i64 @llvm.umin.i64(i64 %useful, i64 %available)
  %allowance = load atomic i64, ptr @blas_time monotonic, align 8
  %unused = call i64 @llvm.usub.sat.i64(i64 %allowance, i64 %work)
  store atomic i64 %unused, ptr @blas_time monotonic, align 8
  %yields = icmp ne i64 %unused, 0
  %single = icmp ule i64 %threads, 1
  %alone = or i1 %single, %yields
  br i1 %alone, label %serial, label %parallel
serial:
  %brief = icmp ule i64 %units, %longest
  br i1 %brief, label %direct, label %chunked
chunked:
  call void @run_alone(ptr %own, i64 %longest, i64 %units, ptr %kernel)
  br label %ran
parallel:
  %least = udiv i64 4096, %each
  %chunks = shl i64 %threads, 6
  %even = udiv i64 %units, %chunks
  %enough = call i64 @llvm.umax.i64(i64 %least, i64 %even)
  %some = call i64 @llvm.umax.i64(i64 %enough, i64 1)
  %chunk = call i64 @llvm.umin.i64(i64 %some, i64 %longest)
  %pool = call ptr @pointer(ptr %state, i64 1)
  %helpers = sub i64 %threads, 1
  %undivided = icmp ne i64 %greedy, 0
  %spread = select i1 %undivided, ptr @run_undivided, ptr @run
  call void %spread(ptr %own, i64 %chunk, i64 %units, ptr %kernel, ptr %pool, i64 %helpers)
  br label %ran
ran:
  %failure = load i64, ptr %own
  %sound = icmp eq i64 %failure, 0
  br i1 %sound, label %charge, label %failed
failed:
  %words = add i64 RECORD_WORDS, 3
  %bytes = shl i64 %words, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %own, i64 %bytes, i1 false)
  ret i32 1
charge:
  %budget = call i64 @word(ptr %state, i64 8)
  %left = sub i64 %budget, %work
  %spent = icmp slt i64 %left, 0
  %renewed = select i1 %spent, i64 2097152, i64 %left
  call void @set_word(ptr %state, i64 8, i64 %renewed)
  br i1 %spent, label %poll, label %done
poll:
  %ended = call i32 @poll_signals(ptr %data)
  ret i32 %ended
done:
  ret i32 0
}

define internal void @free_capsule(ptr %capsule) nounwind {
  %memory = call ptr @PyCapsule_GetPointer(ptr %capsule, ptr null)
  call void @free(ptr %memory)
  ret void
}

; leaf: header, the argument that it views or null, pointer, offset, shape, strides. The second has
; 1 added if the view is read-only.
define internal ptr @box_array(ptr %state, ptr %leaf, ptr %dtype, i64 %rank) nounwind {
entry:
  %tagged = call i64 @word(ptr %leaf, i64 1)
  %untagged = and i64 %tagged, -2
  %argument = inttoptr i64 %untagged to ptr
  %is.fixed = trunc i64 %tagged to i1
  %pointer = call ptr @pointer(ptr %leaf, i64 2)
  %is.own = icmp eq ptr %argument, null
  br i1 %is.own, label %own, label %given
given:
  %field = load i64, ptr @flags_field
  %flags.at = getelementptr i8, ptr %argument, i64 %field
  %all = load i32, ptr %flags.at
  %writable = and i32 %all, 1024
  br label %make
own:
  %loose = call ptr @find(ptr %state, ptr %pointer)
  %held = call ptr @find_held(ptr %state, ptr %pointer)
  %is.held = icmp eq ptr %loose, null
  %block = select i1 %is.held, ptr %held, ptr %loose
  %known = call ptr @pointer(ptr %block, i64 3)
  %unowned = icmp eq ptr %known, null
  br i1 %unowned, label %wrap, label %make
wrap:
  %memory = call ptr @pointer(ptr %block, i64 2)
  %capsule = call ptr @PyCapsule_New(ptr %memory, ptr null, ptr @free_capsule)
  call void @set_pointer(ptr %block, i64 3, ptr %capsule)
  %no.capsule = icmp eq ptr %capsule, null
  br i1 %no.capsule, label %failed, label %make
make:
  %base = phi ptr [%argument, %given], [%known, %own], [%capsule, %wrap]
  %allowed = phi i32 [%writable, %given], [1024, %own], [1024, %wrap]
  %flags = select i1 %is.fixed, i32 0, i32 %allowed
  %offset = call i64 @word(ptr %leaf, i64 3)
  %first = getelementptr i8, ptr %pointer, i64 %offset
  %shape = getelementptr i64, ptr %leaf, i64 4
  %strides = getelementptr i64, ptr %shape, i64 %rank
  %axes = trunc i64 %rank to i32
  %type = load ptr, ptr @array_type
  %new = load ptr, ptr @new_array
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %new(ptr %type, ptr %dtype, i32 %axes, ptr %shape, ptr %strides, ptr %first,
                         i32 %flags, ptr null)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %failed, label %attach
attach:
  %set = load ptr, ptr @set_base
  call void @Py_IncRef(ptr %base)
  call i32 %set(ptr %array, ptr %base)
  ret ptr %array
failed:
  ret ptr null
}

; A new reference to the Python object for a leaf, or null.
define internal ptr @box(ptr %state, ptr %leaf) nounwind {
entry:
  %header = load i64, ptr %leaf
  %kind = trunc i64 %header to i8
  %payload = getelementptr i64, ptr %leaf, i64 1
  %second = getelementptr i64, ptr %leaf, i64 2
  switch i8 %kind, label %typed [i8 0, label %object  i8 1, label %bool  i8 2, label %int
                                 i8 3, label %float  i8 4, label %complex  i8 7, label %address
                                 i8 8, label %list]
list:
  %buffer = load ptr, ptr %payload
  %as.list = call ptr @box_list(ptr %state, ptr %leaf, ptr %buffer)
  ret ptr %as.list
address:
  %number.of.state = ptrtoint ptr %state to i64
  %as.address = call ptr @PyLong_FromLongLong(i64 %number.of.state)
  ret ptr %as.address
object:
  %held = load ptr, ptr %payload
  call void @Py_IncRef(ptr %held)
  ret ptr %held
bool:
  %byte = load i8, ptr %payload
  %truth = zext i8 %byte to i64
  %as.bool = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %as.bool
int:
  %whole = load i64, ptr %payload
  %as.int = call ptr @PyLong_FromLongLong(i64 %whole)
  ret ptr %as.int
float:
  %number = load double, ptr %payload
  %as.float = call ptr @PyFloat_FromDouble(double %number)
  ret ptr %as.float
complex:
  %real = load double, ptr %payload
  %imaginary = load double, ptr %second
  %as.complex = call ptr @PyComplex_FromDoubles(double %real, double %imaginary)
  ret ptr %as.complex
typed:
  %tables = call ptr @pointer(ptr %state, i64 3)
  %place = lshr i64 %header, 32
  %dtype = call ptr @PyTuple_GetItem(ptr %tables, i64 %place)
  %is.scalar = icmp eq i8 %kind, 5
  br i1 %is.scalar, label %scalar, label %array
scalar:
  %new = load ptr, ptr @new_scalar
  %as.scalar = call ptr %new(ptr %payload, ptr %dtype, ptr null)
  ret ptr %as.scalar
array:
  %shifted = lshr i64 %header, 8
  %length = and i64 %shifted, 255
  %numbers = sub i64 %length, 4
  %rank = lshr i64 %numbers, 1
  %as.array = call ptr @box_array(ptr %state, ptr %leaf, ptr %dtype, i64 %rank)
  ret ptr %as.array
}

; Appends the leaves that follow the first word to the state's list. False if Python has raised.
define internal i1 @box_all(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %leaves = call ptr @pointer(ptr %state, i64 4)
  br label %look
look:
  %n = phi i64 [1, %entry], [%next, %append]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %box, label %done
box:
  %leaf = getelementptr i64, ptr %words, i64 %n
  %header = load i64, ptr %leaf
  %shifted = lshr i64 %header, 8
  %length = and i64 %shifted, 255
  %next = add i64 %n, %length
  %object = call ptr @box(ptr %state, ptr %leaf)
  %none = icmp eq ptr %object, null
  br i1 %none, label %failed, label %append
append:
  %status = call i32 @PyList_Append(ptr %leaves, ptr %object)
  call void @Py_DecRef(ptr %object)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %failed
done:
  ret i1 true
failed:
  ret i1 false
}

; The server empties the list of leaves, and answers with words. What it then puts in the list is
; the call's result, or else arrays that become blocks.
define internal i1 @ask(ptr %state, ptr %words, i1 %adopts) nounwind {
entry:
  %tables = call ptr @pointer(ptr %state, i64 3)
  %leaves = call ptr @pointer(ptr %state, i64 4)
  %server = call ptr @PyTuple_GetItem(ptr %tables, i64 0)
  %answer = call ptr @PyObject_CallOneArg(ptr %server, ptr %leaves)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %failed, label %copy
copy:
  %bytes = call ptr @PyBytes_AsString(ptr %answer)
  %size = call i64 @PyBytes_Size(ptr %answer)
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %bytes, i64 %size, i1 false)
  call void @Py_DecRef(ptr %answer)
  %count = call i64 @PyList_Size(ptr %leaves)
  br i1 %adopts, label %look, label %done
look:
  %n = phi i64 [0, %copy], [%next, %adopt]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %adopt, label %adopted
adopt:
  %next = add i64 %n, 1
  %array = call ptr @PyList_GetItem(ptr %leaves, i64 %n)
  %field = load i64, ptr @data_field
  %data.at = getelementptr i8, ptr %array, i64 %field
  %data = load ptr, ptr %data.at
  call void @Py_IncRef(ptr %array)
  call i1 @enrol(ptr %state, ptr %data, i64 0, ptr null, ptr %array)
  br label %look
adopted:
  call i32 @PyList_SetSlice(ptr %leaves, i64 0, i64 %count, ptr null)
  br label %done
done:
  ret i1 true
failed:
  ret i1 false
}

; words: what to do with the leaves, and then those. 0 leaves them as they are, and 1 makes a tuple
; of them. 2 asks the server for the call's result, and 3 for any other answer.
define i32 @treadle_request(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %action = load i64, ptr %words
  %gil = call i32 @PyGILState_Ensure()
  %boxed = call i1 @box_all(ptr %state, ptr %words, i64 %count)
  br i1 %boxed, label %act, label %raised
act:
  switch i64 %action, label %ask [i64 0, label %done  i64 1, label %pack]
pack:
  %leaves = call ptr @pointer(ptr %state, i64 4)
  %tuple = call ptr @PyList_AsTuple(ptr %leaves)
  %none = icmp eq ptr %tuple, null
  br i1 %none, label %raised, label %append
append:
  %status = call i32 @PyList_Append(ptr %leaves, ptr %tuple)
  call void @Py_DecRef(ptr %tuple)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %done, label %raised
ask:
  %adopts = icmp eq i64 %action, 3
  %answered = call i1 @ask(ptr %state, ptr %words, i1 %adopts)
  br i1 %answered, label %done, label %raised
raised:
  %data = call ptr @pointer(ptr %state, i64 0)
  call void @keep_exception(ptr %data)
  br label %done
done:
  %ended = phi i32 [0, %act], [0, %append], [0, %ask], [1, %raised]
  call void @PyGILState_Release(i32 %gil)
  ret i32 %ended
}

; Starts a heap: a call's, or that of a thread in a parallel region.
define void @treadle_enter(ptr %state, ptr %data) alwaysinline {
  %first = getelementptr i64, ptr %state, i64 19
  call void @set_pointer(ptr %state, i64 0, ptr %data)
  call void @set_word(ptr %state, i64 5, i64 0)
  call void @set_word(ptr %state, i64 6, i64 16)
  call void @set_pointer(ptr %state, i64 7, ptr %first)
  %heap = getelementptr i64, ptr %state, i64 9
  store [7 x i64] [i64 0, i64 0, i64 0, i64 0, i64 128, i64 0, i64 0], ptr %heap
  ret void
}

; Releases every block.
define void @treadle_leave(ptr %state) nounwind {
start:
  %first = getelementptr i64, ptr %state, i64 19
  call void @close_heap(ptr %state)
  %count = call i64 @word(ptr %state, i64 5)
  br label %look
look:
  %n = phi i64 [0, %start], [%next, %drop]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %drop, label %finish
drop:
  %next = add i64 %n, 1
  %block = call ptr @block(ptr %state, i64 %n)
  call void @release(ptr %block)
  br label %look
finish:
  %blocks = call ptr @pointer(ptr %state, i64 7)
  %on.stack = icmp eq ptr %blocks, %first
  br i1 %on.stack, label %done, label %free
free:
  call void @free(ptr %blocks)
  br label %done
done:
  ret void
}

; Runs a function's host code. The result ends the list of leaves.
define void @run_function(ptr %data, ptr %entry, ptr %pool, i64 %threads, ptr %tables,
                          ptr %leaves) #0 {
  %state = alloca %State
  call void @treadle_enter(ptr %state, ptr %data)
  call void @set_pointer(ptr %state, i64 1, ptr %pool)
  call void @set_word(ptr %state, i64 2, i64 %threads)
  call void @set_pointer(ptr %state, i64 3, ptr %tables)
  call void @set_pointer(ptr %state, i64 4, ptr %leaves)
  call void @set_word(ptr %state, i64 8, i64 2097152)
  call void @set_word(ptr %state, i64 18, i64 0)
  call void @set_pointer(ptr %state, i64 16, ptr @hold)
  call void @set_pointer(ptr %state, i64 17, ptr @box_array)
  call i32 %entry(ptr %data, i64 0, i64 1, ptr %state, i64 0, i64 0)
  call void @treadle_leave(ptr %state)
  ret void
}

define i32 @treadle_threads(ptr %state, ptr %words, i64 %count) nounwind {
  %threads = call i64 @word(ptr %state, i64 2)
  store i64 %threads, ptr %words
  ret i32 0
}
