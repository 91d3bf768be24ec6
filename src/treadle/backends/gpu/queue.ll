; Launches and fetches for the host code of a `tr.jit` function, as backends/cpu/offload.ll asks.
;
;   queue: 0 cuLaunchKernel, 1 cuMemcpyDtoHAsync, 2 cuStreamSynchronize, 3 the stream,
;          4 the failure record, 5 how many sites there are, 6 their memos
;   memo:  0 the function or null, 1 its rank, 2 the block, 4 the launch's last words, 11 the axes
;   axis:  0 the least and 1 the greatest extent that the block suits, 2 a block's items along it,
;          3 the dimension of the grid that it multiplies
; Another back end gives functions that take what CUDA's three do.
; Whatever goes wrong is left to Python, which tries again and words the error.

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

define internal i32 @size(ptr %words, i64 %n) alwaysinline {
  %word = call i64 @word(ptr %words, i64 %n)
  %size = trunc i64 %word to i32
  ret i32 %size
}

; words from 2 on: site, kernel, iterations, extents, slots. There is room for seven more.
define internal i1 @launch(ptr %queue, ptr %words, i64 %count) nounwind {
entry:
  %parameters = alloca [2 x ptr]
  %grid = alloca [3 x i64]
  store [3 x i64] [i64 1, i64 1, i64 1], ptr %grid
  %site = call i64 @word(ptr %words, i64 2)
  %sites = call i64 @word(ptr %queue, i64 5)
  %known = icmp ult i64 %site, %sites
  br i1 %known, label %recall, label %missed
recall:
  %memos = call ptr @pointer(ptr %queue, i64 6)
  %memo = getelementptr [43 x i64], ptr %memos, i64 %site
  %function = call ptr @pointer(ptr %memo, i64 0)
  %rank = call i64 @word(ptr %memo, i64 1)
  %extents = getelementptr i64, ptr %words, i64 5
  %axes = getelementptr i64, ptr %memo, i64 11
  %none = icmp eq ptr %function, null
  br i1 %none, label %missed, label %look
look:
  %axis = phi i64 [0, %recall], [%next, %divide]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %compare, label %start
compare:
  %next = add i64 %axis, 1
  %extent = call i64 @word(ptr %extents, i64 %axis)
  %empty = icmp eq i64 %extent, 0
  br i1 %empty, label %nothing, label %bound
bound:
  %own = getelementptr [4 x i64], ptr %axes, i64 %axis
  %least = call i64 @word(ptr %own, i64 0)
  %greatest = call i64 @word(ptr %own, i64 1)
  %above = icmp uge i64 %extent, %least
  %below = icmp ule i64 %extent, %greatest
  %suits = and i1 %above, %below
  br i1 %suits, label %divide, label %missed
divide:
  %items = call i64 @word(ptr %own, i64 2)
  %dimension = call i64 @word(ptr %own, i64 3)
  %final = sub i64 %extent, 1
  %full = udiv i64 %final, %items
  %blocks = add i64 %full, 1
  %size.at = getelementptr i64, ptr %grid, i64 %dimension
  %size = load i64, ptr %size.at
  %product = mul i64 %size, %blocks
  store i64 %product, ptr %size.at
  br label %look
nothing:
  ret i1 true
start:
  %end = getelementptr i64, ptr %words, i64 %count
  %last = getelementptr i64, ptr %memo, i64 4
  call void @llvm.memcpy.p0.p0.i64(ptr %end, ptr %last, i64 56, i1 false)
  %slots = getelementptr i64, ptr %extents, i64 %rank
  store ptr %slots, ptr %parameters
  %x = call i32 @size(ptr %grid, i64 0)
  %y = call i32 @size(ptr %grid, i64 1)
  %z = call i32 @size(ptr %grid, i64 2)
  %across = call i32 @size(ptr %memo, i64 2)
  %down = call i32 @size(ptr %memo, i64 3)
  %driver = call ptr @pointer(ptr %queue, i64 0)
  %stream = call ptr @pointer(ptr %queue, i64 3)
  %status = call i32 %driver(ptr %function, i32 %x, i32 %y, i32 %z, i32 %across, i32 %down, i32 1,
                             i32 0, ptr %stream, ptr %parameters, ptr null)
  %started = icmp eq i32 %status, 0
  ret i1 %started
missed:
  ret i1 false
}

; words from 2 on: pointer, offset, bytes
define internal i1 @fetch(ptr %queue, ptr %words) #0 {
entry:
  %pointer = call i64 @word(ptr %words, i64 2)
  %offset = call i64 @word(ptr %words, i64 3)
  %bytes = call i64 @word(ptr %words, i64 4)
  %copy = alloca i8, i64 %bytes, align 8
  %stream = call ptr @pointer(ptr %queue, i64 3)
  %empty = icmp eq i64 %bytes, 0
  br i1 %empty, label %wait, label %move
move:
  %source = add i64 %pointer, %offset
  %mover = call ptr @pointer(ptr %queue, i64 1)
  %moved = call i32 %mover(ptr %copy, i64 %source, i64 %bytes, ptr %stream)
  %queued = icmp eq i32 %moved, 0
  br i1 %queued, label %wait, label %missed
wait:
  %waiter = call ptr @pointer(ptr %queue, i64 2)
  %waited = call i32 %waiter(ptr %stream)
  %idle = icmp eq i32 %waited, 0
  br i1 %idle, label %give, label %missed
give:
  %record = call ptr @pointer(ptr %queue, i64 4)
  %failure = load volatile i64, ptr %record
  %sound = icmp eq i64 %failure, 0
  %length = select i1 %sound, i64 %bytes, i64 0
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %copy, i64 %length, i1 false)
  ret i1 %sound
missed:
  ret i1 false
}

define i32 @serve(ptr %queue, ptr %words, i64 %count) nounwind {
entry:
  %record = call ptr @pointer(ptr %queue, i64 4)
  %failure = load volatile i64, ptr %record
  %sound = icmp eq i64 %failure, 0
  br i1 %sound, label %choose, label %missed
choose:
  %action = call i64 @word(ptr %words, i64 1)
  switch i64 %action, label %missed [i64 3, label %launch  i64 4, label %fetch]
launch:
  %launched = call i1 @launch(ptr %queue, ptr %words, i64 %count)
  br i1 %launched, label %served, label %missed
fetch:
  %fetched = call i1 @fetch(ptr %queue, ptr %words)
  br i1 %fetched, label %served, label %missed
served:
  ret i32 1
missed:
  ret i32 0
}
