; Launches and fetches on an OpenCL device, for stubs and for backends/gpu/queue.ll.
;
;   device: 0 clSetKernelArg, 1 clEnqueueNDRangeKernel, 2 clEnqueueReadBuffer, 3 clFlush,
;           4 the queue, 5 each buffer by its number, 6 the status buffer, 7 a word of host memory
;   plan:   0 the kernel, 1 whether a thread is setting its arguments, 2 the bytes of its words,
;           3 the groups from which to flush, 4 how many buffers it takes, 5 their words' positions
; Each gives OpenCL's status. Unless that is 0, Python tries again and words the error.

define internal i64 @word(ptr %words, i64 %n) alwaysinline {
  %at = getelementptr i64, ptr %words, i64 %n
  %word = load i64, ptr %at
  ret i64 %word
}

define internal ptr @pointer(ptr %words, i64 %n) alwaysinline {
  %word = call i64 @word(ptr %words, i64 %n)
  %pointer = inttoptr i64 %word to ptr
  ret ptr %pointer
}

; Where the handle of an address's buffer is.
define internal ptr @handle(ptr %device, i64 %address) alwaysinline {
  %handles = call ptr @pointer(ptr %device, i64 5)
  %bits = load i64, ptr @offset_bits
  %high = lshr i64 %address, %bits
  %last = load i64, ptr @last_buffer
  %number = and i64 %high, %last
  %at = getelementptr ptr, ptr %handles, i64 %number
  ret ptr %at
}

define internal i32 @set_arguments(ptr %device, ptr %plan, ptr %words) alwaysinline {
entry:
  %setter = call ptr @pointer(ptr %device, i64 0)
  %kernel = call ptr @pointer(ptr %plan, i64 0)
  %bytes = call i64 @word(ptr %plan, i64 2)
  %count = call i64 @word(ptr %plan, i64 4)
  %first = call i32 %setter(ptr %kernel, i32 0, i64 %bytes, ptr %words)
  br label %look
look:
  %done = phi i64 [0, %entry], [%next, %set]
  %status = phi i32 [%first, %entry], [%answer, %set]
  %sound = icmp eq i32 %status, 0
  %left = icmp ult i64 %done, %count
  %more = and i1 %sound, %left
  br i1 %more, label %set, label %end
set:
  %next = add i64 %done, 1
  %listed = add i64 %done, 5
  %position = call i64 @word(ptr %plan, i64 %listed)
  %address = call i64 @word(ptr %words, i64 %position)
  %buffer = call ptr @handle(ptr %device, i64 %address)
  %argument = trunc i64 %next to i32
  %answer = call i32 %setter(ptr %kernel, i32 %argument, i64 8, ptr %buffer)
  br label %look
end:
  ret i32 %status
}

define i32 @launch(ptr %plan, i32 %x, i32 %y, i32 %z, i32 %across, i32 %down, i32 %deep,
                   i32 %shared, ptr %device, ptr %parameters, ptr %extra) nounwind {
entry:
  %items = alloca [3 x i64]
  %group = alloca [3 x i64]
  %outer = or i32 %y, %z
  %fits = icmp ult i32 %outer, 65536
  br i1 %fits, label %take, label %refuse
take:
  %busy = getelementptr i64, ptr %plan, i64 1
  %held = atomicrmw xchg ptr %busy, i64 1 acquire
  %free = icmp eq i64 %held, 0
  br i1 %free, label %set, label %refuse
set:
  %words = load ptr, ptr %parameters
  %prepared = call i32 @set_arguments(ptr %device, ptr %plan, ptr %words)
  %ready = icmp eq i32 %prepared, 0
  br i1 %ready, label %enqueue, label %release
enqueue:
  %columns = zext i32 %x to i64
  %rows = zext i32 %y to i64
  %layers = zext i32 %z to i64
  %width = zext i32 %across to i64
  %height = zext i32 %down to i64
  %items.x = mul i64 %columns, %width
  %items.y = mul i64 %rows, %height
  %items.1 = insertvalue [3 x i64] poison, i64 %items.x, 0
  %items.2 = insertvalue [3 x i64] %items.1, i64 %items.y, 1
  %items.3 = insertvalue [3 x i64] %items.2, i64 %layers, 2
  store [3 x i64] %items.3, ptr %items
  %group.1 = insertvalue [3 x i64] [i64 1, i64 1, i64 1], i64 %width, 0
  %group.2 = insertvalue [3 x i64] %group.1, i64 %height, 1
  store [3 x i64] %group.2, ptr %group
  %starter = call ptr @pointer(ptr %device, i64 1)
  %queue = call ptr @pointer(ptr %device, i64 4)
  %kernel = call ptr @pointer(ptr %plan, i64 0)
  %started = call i32 %starter(ptr %queue, ptr %kernel, i32 3, ptr null, ptr %items, ptr %group,
                               i32 0, ptr null, ptr null)
  %plane = mul i64 %columns, %rows
  %groups = mul i64 %plane, %layers
  %many = call i64 @word(ptr %plan, i64 3)
  %long = icmp uge i64 %groups, %many
  br i1 %long, label %flush, label %release
flush:
  %flusher = call ptr @pointer(ptr %device, i64 3)
  call i32 %flusher(ptr %queue)
  br label %release
release:
  %status = phi i32 [%prepared, %set], [%started, %enqueue], [%started, %flush]
  store atomic i64 0, ptr %busy release, align 8
  ret i32 %status
refuse:
  ret i32 1
}

; It blocks, as in context.py.
define internal i32 @read(ptr %device, ptr %buffer, i64 %offset, i64 %bytes, ptr %into) {
  %reader = call ptr @pointer(ptr %device, i64 2)
  %queue = call ptr @pointer(ptr %device, i64 4)
  %status = call i32 %reader(ptr %queue, ptr %buffer, i32 1, i64 %offset, i64 %bytes,
                             ptr %into, i32 0, ptr null, ptr null)
  ret i32 %status
}

define i32 @fetch(ptr %into, i64 %address, i64 %bytes, ptr %device) nounwind {
  %at = call ptr @handle(ptr %device, i64 %address)
  %buffer = load ptr, ptr %at
  %mask = load i64, ptr @offset_mask
  %offset = and i64 %address, %mask
  %status = call i32 @read(ptr %device, ptr %buffer, i64 %offset, i64 %bytes, ptr %into)
  ret i32 %status
}

; It brings over the first word of the failure record.
define i32 @wait(ptr %device) nounwind {
  %buffer = call ptr @pointer(ptr %device, i64 6)
  %word = getelementptr i64, ptr %device, i64 7
  %status = call i32 @read(ptr %device, ptr %buffer, i64 0, i64 8, ptr %word)
  ret i32 %status
}
