; The part of `host.ll` that holds lists, dicts, sets and objects, and the arrays in them.
;
; These *held* blocks have a table of their own, and go by mark and sweep. Any word of a block may
; be a pointer. Allocations pay for the next collection, so that its cost is constant for each.
;
; A held block's last word has its `Contents` (compiler/requests.py), and 8 while it is marked.
; The table's memory has the blocks, then the stack of those to scan, and then their hash table.

declare ptr @PyObject_CallNoArgs(ptr)

; 0 its first item, 1 its length, 2 its capacity from there, 3 what malloc gave or null,
; 4 the size of an item if that has pointers, 5 as `Header` says
%Buffer = type { ptr, i64, i64, ptr, i64, i64 }

define internal ptr @held(ptr %state, i64 %n) alwaysinline {
  %blocks = call ptr @pointer(ptr %state, i64 11)
  %block = getelementptr %Block, ptr %blocks, i64 %n
  ret ptr %block
}

define internal void @add_to_word(ptr %words, i64 %n, i64 %change) alwaysinline {
  %old = call i64 @word(ptr %words, i64 %n)
  %new = add i64 %old, %change
  call void @set_word(ptr %words, i64 %n, i64 %new)
  ret void
}

; Returns false if there is no memory for the table.
define internal i1 @hold(ptr %state, ptr %pointer, i64 %size, ptr %memory, ptr %owner,
                         i64 %contents) nounwind {
entry:
  %count = call i64 @word(ptr %state, i64 9)
  %room = call i64 @word(ptr %state, i64 10)
  %full = icmp eq i64 %count, %room
  br i1 %full, label %grow, label %add
grow:
  %old = call ptr @pointer(ptr %state, i64 11)
  %doubled = shl i64 %room, 1
  %larger = call i64 @llvm.umax.i64(i64 %doubled, i64 16)
  %bytes = shl i64 %larger, 6
  %new = call ptr @realloc(ptr %old, i64 %bytes)
  %none = icmp eq ptr %new, null
  br i1 %none, label %failed, label %grown
grown:
  call void @set_word(ptr %state, i64 10, i64 %larger)
  call void @set_pointer(ptr %state, i64 11, ptr %new)
  call void @set_word(ptr %state, i64 12, i64 0)
  br label %add
add:
  %block = call ptr @held(ptr %state, i64 %count)
  call void @set_pointer(ptr %block, i64 0, ptr %pointer)
  call void @set_word(ptr %block, i64 1, i64 %size)
  call void @set_pointer(ptr %block, i64 2, ptr %memory)
  call void @set_pointer(ptr %block, i64 3, ptr %owner)
  call void @set_word(ptr %block, i64 4, i64 %contents)
  call void @add_to_word(ptr %state, i64 9, i64 1)
  ret i1 true
failed:
  ret i1 false
}

; The place in the hash table that has the block at an address, or else null.
define internal ptr @probe(ptr %state, ptr %wanted) alwaysinline {
entry:
  %room = call i64 @word(ptr %state, i64 10)
  %blocks = call ptr @pointer(ptr %state, i64 11)
  %places = getelementptr [6 x i64], ptr %blocks, i64 %room
  %size = shl i64 %room, 1
  %mask = sub i64 %size, 1
  %address = ptrtoint ptr %wanted to i64
  %mixed = mul i64 %address, -7046029254386353131
  %zeros = call i64 @llvm.ctlz.i64(i64 %mask, i1 false)
  %home = lshr i64 %mixed, %zeros
  br label %look
look:
  %n = phi i64 [%home, %entry], [%next, %test]
  %place = getelementptr ptr, ptr %places, i64 %n
  %block = load ptr, ptr %place
  %empty = icmp eq ptr %block, null
  br i1 %empty, label %done, label %test
test:
  %following = add i64 %n, 1
  %next = and i64 %following, %mask
  %own = load ptr, ptr %block
  %same = icmp eq ptr %own, %wanted
  br i1 %same, label %done, label %look
done:
  ret ptr %place
}

; The held block at an address, or null. It first enters the newest in the hash table.
define internal ptr @find_held(ptr %state, ptr %wanted) nounwind {
entry:
  %count = call i64 @word(ptr %state, i64 9)
  %entered = call i64 @word(ptr %state, i64 12)
  %none = icmp eq i64 %count, 0
  br i1 %none, label %missing, label %some
some:
  %is.stale = icmp eq i64 %entered, 0
  br i1 %is.stale, label %clear, label %look
clear:
  %room = call i64 @word(ptr %state, i64 10)
  %blocks = call ptr @pointer(ptr %state, i64 11)
  %places = getelementptr [6 x i64], ptr %blocks, i64 %room
  %bytes = shl i64 %room, 4
  call void @llvm.memset.p0.i64(ptr %places, i8 0, i64 %bytes, i1 false)
  br label %look
look:
  %n = phi i64 [%entered, %some], [0, %clear], [%next, %enter]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %enter, label %search
enter:
  %next = add i64 %n, 1
  %block = call ptr @held(ptr %state, i64 %n)
  %own = load ptr, ptr %block
  %free = call ptr @probe(ptr %state, ptr %own)
  store ptr %block, ptr %free
  br label %look
search:
  call void @set_word(ptr %state, i64 12, i64 %count)
  %place = call ptr @probe(ptr %state, ptr %wanted)
  %found = load ptr, ptr %place
  ret ptr %found
missing:
  ret ptr null
}

define internal ptr @unscanned(ptr %state) alwaysinline {
  %room = call i64 @word(ptr %state, i64 10)
  %stack = call ptr @held(ptr %state, i64 %room)
  ret ptr %stack
}

; Marks the blocks that some words point to, and puts them on the stack.
define internal void @mark(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %credit = lshr i64 %count, 2
  call void @add_to_word(ptr %state, i64 13, i64 %credit)
  br label %look
look:
  %n = phi i64 [0, %entry], [%next, %test], [%next, %find], [%next, %found], [%next, %push]
  %next = add i64 %n, 1
  %more = icmp ult i64 %n, %count
  br i1 %more, label %test, label %done
test:
  %word = call ptr @pointer(ptr %words, i64 %n)
  %address = ptrtoint ptr %word to i64
  %small = icmp ult i64 %address, 65536
  br i1 %small, label %look, label %find
find:
  %block = call ptr @find_held(ptr %state, ptr %word)
  %foreign = icmp eq ptr %block, null
  br i1 %foreign, label %look, label %found
found:
  %contents = call i64 @word(ptr %block, i64 4)
  %seen = icmp uge i64 %contents, 8
  br i1 %seen, label %look, label %push
push:
  call void @add_to_word(ptr %block, i64 4, i64 8)
  %stack = call ptr @unscanned(ptr %state)
  %depth = call i64 @word(ptr %state, i64 14)
  call void @set_pointer(ptr %stack, i64 %depth, ptr %block)
  call void @add_to_word(ptr %state, i64 14, i64 1)
  br label %look
done:
  ret void
}

define internal void @scan(ptr %state, ptr %block) nounwind {
entry:
  %first = load ptr, ptr %block
  %size = call i64 @word(ptr %block, i64 1)
  %end = getelementptr i8, ptr %first, i64 %size
  %contents = call i64 @word(ptr %block, i64 4)
  %kind = and i64 %contents, 3
  switch i64 %kind, label %done [i64 1, label %fields  i64 2, label %look  i64 3, label %fields]
fields:
  %words = lshr i64 %size, 3
  call void @mark(ptr %state, ptr %first, i64 %words)
  br label %done
look:
  %buffer = phi ptr [%first, %entry], [%next, %items]
  %more = icmp ult ptr %buffer, %end
  br i1 %more, label %items, label %done
items:
  %next = getelementptr %Buffer, ptr %buffer, i64 1
  %data = load ptr, ptr %buffer
  %length = call i64 @word(ptr %buffer, i64 1)
  %traced = call i64 @word(ptr %buffer, i64 4)
  %bytes = mul i64 %length, %traced
  %count = lshr i64 %bytes, 3
  call void @mark(ptr %state, ptr %data, i64 %count)
  call void @add_to_word(ptr %state, i64 13, i64 1)
  br label %look
done:
  ret void
}

define internal void @release_held(ptr %block) nounwind {
entry:
  %first = load ptr, ptr %block
  %size = call i64 @word(ptr %block, i64 1)
  %end = getelementptr i8, ptr %first, i64 %size
  %contents = call i64 @word(ptr %block, i64 4)
  %kind = and i64 %contents, 3
  %has.buffers = icmp eq i64 %kind, 2
  br i1 %has.buffers, label %look, label %done
look:
  %buffer = phi ptr [%first, %entry], [%next, %items]
  %more = icmp ult ptr %buffer, %end
  br i1 %more, label %items, label %done
items:
  %next = getelementptr %Buffer, ptr %buffer, i64 1
  %memory = call ptr @pointer(ptr %buffer, i64 3)
  call void @free(ptr %memory)
  br label %look
done:
  call void @release(ptr %block)
  ret void
}

; Releases the held blocks whose last words are below %least, and takes the marks off the others.
define internal void @sweep_held(ptr %state, i64 %least) nounwind {
entry:
  %total = call i64 @word(ptr %state, i64 9)
  br label %look
look:
  %n = phi i64 [0, %entry], [%next, %keep], [%next, %drop]
  %kept = phi i64 [0, %entry], [%kept.next, %keep], [%kept, %drop]
  %next = add i64 %n, 1
  %more = icmp ult i64 %n, %total
  br i1 %more, label %test, label %done
test:
  %block = call ptr @held(ptr %state, i64 %n)
  %contents = call i64 @word(ptr %block, i64 4)
  %live = icmp uge i64 %contents, %least
  br i1 %live, label %keep, label %drop
keep:
  %unmarked = and i64 %contents, 7
  call void @set_word(ptr %block, i64 4, i64 %unmarked)
  %place = call ptr @held(ptr %state, i64 %kept)
  %fields = load %Block, ptr %block
  store %Block %fields, ptr %place
  %kept.next = add i64 %kept, 1
  br label %look
drop:
  call void @release_held(ptr %block)
  br label %look
done:
  call void @set_word(ptr %state, i64 9, i64 %kept)
  call void @set_word(ptr %state, i64 12, i64 0)
  ret void
}

define internal void @pay(ptr %state, i64 %bytes) alwaysinline {
  %pages = lshr i64 %bytes, 9
  %change = sub i64 -1, %pages
  call void @add_to_word(ptr %state, i64 13, i64 %change)
  ret void
}

; Collects, if that has been paid for. The roots are the words from 2 up to %count.
define internal void @collect_held(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %credit = call i64 @word(ptr %state, i64 13)
  %due = icmp slt i64 %credit, 0
  br i1 %due, label %start, label %done
start:
  %total = call i64 @word(ptr %state, i64 9)
  %room = call i64 @word(ptr %state, i64 10)
  %share = lshr i64 %room, 3
  %least = add i64 %share, 128
  call void @set_word(ptr %state, i64 13, i64 %least)
  %roots = getelementptr i64, ptr %words, i64 2
  %given = sub i64 %count, 2
  call void @mark(ptr %state, ptr %roots, i64 %given)
  br label %look
look:
  %n = phi i64 [0, %start], [%next, %test], [%next, %lasting]
  %next = add i64 %n, 1
  %more = icmp ult i64 %n, %total
  br i1 %more, label %test, label %drain
test:
  %block = call ptr @held(ptr %state, i64 %n)
  %contents = call i64 @word(ptr %block, i64 4)
  %flag = and i64 %contents, 4
  %lasts = icmp ne i64 %flag, 0
  br i1 %lasts, label %lasting, label %look
lasting:
  call void @mark(ptr %state, ptr %block, i64 1)
  br label %look
drain:
  %depth = call i64 @word(ptr %state, i64 14)
  %empty = icmp eq i64 %depth, 0
  br i1 %empty, label %sweep, label %pop
pop:
  %top = sub i64 %depth, 1
  call void @set_word(ptr %state, i64 14, i64 %top)
  call void @add_to_word(ptr %state, i64 13, i64 2)
  %stack = call ptr @unscanned(ptr %state)
  %marked = call ptr @pointer(ptr %stack, i64 %top)
  call void @scan(ptr %state, ptr %marked)
  br label %drain
sweep:
  call void @sweep_held(ptr %state, i64 4)
  br label %done
done:
  ret void
}

@largest_freed = internal global ptr null

; Arrays that are held, as on a tape, die together, and glibc would hand their pages back, only to
; fault them in again. It keeps twice the largest mapping that it has freed, up to one of 32 MB.
define internal void @keep_freed_pages(i64 %size) nounwind {
entry:
  %before = load volatile ptr, ptr @largest_freed
  %first = icmp eq ptr %before, null
  %large = icmp ugt i64 %size, 65536
  %due = and i1 %first, %large
  br i1 %due, label %map, label %done
map:
  %memory = call ptr @malloc(i64 33000000)
  store volatile ptr %memory, ptr @largest_freed
  call void @free(ptr %memory)
  br label %done
done:
  ret void
}

; words: the pointer to an array, which is about to be stored in memory
define i32 @treadle_pin(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %pointer = load ptr, ptr %words
  %block = call ptr @find(ptr %state, ptr %pointer)
  %other = icmp eq ptr %block, null
  br i1 %other, label %done, label %move
move:
  %size = call i64 @word(ptr %block, i64 1)
  %memory = call ptr @pointer(ptr %block, i64 2)
  %owner = call ptr @pointer(ptr %block, i64 3)
  ; Should there be no room for it there, it lasts to the end of the call.
  call void @set_word(ptr %block, i64 4, i64 1)
  %moved = call i1 @hold(ptr %state, ptr %pointer, i64 %size, ptr %memory, ptr %owner, i64 0)
  br i1 %moved, label %remove, label %done
remove:
  call void @keep_freed_pages(i64 %size)
  call void @pay(ptr %state, i64 %size)
  call void @add_to_word(ptr %state, i64 5, i64 -1)
  %left = call i64 @word(ptr %state, i64 5)
  %last = call ptr @block(ptr %state, i64 %left)
  %fields = load %Block, ptr %last
  store %Block %fields, ptr %block
  br label %done
done:
  ret i32 0
}

; words: a pointer, and the offsets between which an array lies. Gives whether a container may have
; it. An argument's memory may overlap that of an array which came in a container.
define i32 @treadle_holds(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %pointer = load ptr, ptr %words
  %before = call i64 @word(ptr %words, i64 1)
  %after = call i64 @word(ptr %words, i64 2)
  %low = getelementptr i8, ptr %pointer, i64 %before
  %high = getelementptr i8, ptr %pointer, i64 %after
  %total = call i64 @word(ptr %state, i64 9)
  %loose = call ptr @find(ptr %state, ptr %pointer)
  %other = icmp eq ptr %loose, null
  br i1 %other, label %look, label %done
look:
  %n = phi i64 [0, %entry], [%next, %test]
  %more = icmp ult i64 %n, %total
  br i1 %more, label %test, label %done
test:
  %next = add i64 %n, 1
  %block = call ptr @held(ptr %state, i64 %n)
  %start = load ptr, ptr %block
  %size = call i64 @word(ptr %block, i64 1)
  %end = getelementptr i8, ptr %start, i64 %size
  %reaches = icmp ult ptr %start, %high
  %is.reached = icmp ult ptr %low, %end
  %meets = and i1 %reaches, %is.reached
  br i1 %meets, label %done, label %look
done:
  %answer = phi i64 [0, %entry], [0, %look], [1, %test]
  store i64 %answer, ptr %words
  ret i32 0
}

; words: an array on an accelerator that has just been pinned, its size, and a reference to its
; owner. That is null if it is held already, or is an argument.
define i32 @treadle_hold(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %pointer = load ptr, ptr %words
  %size = call i64 @word(ptr %words, i64 1)
  %owner = call ptr @pointer(ptr %words, i64 2)
  %none = icmp eq ptr %owner, null
  br i1 %none, label %done, label %take
take:
  call i1 @hold(ptr %state, ptr %pointer, i64 %size, ptr null, ptr %owner, i64 0)
  call void @pay(ptr %state, i64 %size)
  br label %done
done:
  ret i32 0
}

; words: bytes, their `Contents`, the roots. Gives a pointer to zeros, or null.
define i32 @treadle_create(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %bytes = load i64, ptr %words
  %contents = call i64 @word(ptr %words, i64 1)
  call void @pay(ptr %state, i64 %bytes)
  call void @collect_held(ptr %state, ptr %words, i64 %count)
  %new = call ptr @malloc(i64 %bytes)
  store ptr %new, ptr %words
  %none = icmp eq ptr %new, null
  br i1 %none, label %done, label %clear
clear:
  call void @llvm.memset.p0.i64(ptr %new, i8 0, i64 %bytes, i1 false)
  %known = call i1 @hold(ptr %state, ptr %new, i64 %bytes, ptr %new, ptr null, i64 %contents)
  br i1 %known, label %done, label %undo
undo:
  call void @free(ptr %new)
  store ptr null, ptr %words
  br label %done
done:
  ret i32 0
}

; words: a block, the number of a buffer in it, an item's size, its word 4, the least capacity, and
; the room to leave before the first item. Gives whether there was memory.
define i32 @treadle_reserve(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %block = load ptr, ptr %words
  %part = call i64 @word(ptr %words, i64 1)
  %size = call i64 @word(ptr %words, i64 2)
  %traced = call i64 @word(ptr %words, i64 3)
  %needed = call i64 @word(ptr %words, i64 4)
  %before = call i64 @word(ptr %words, i64 5)
  store i64 0, ptr %words
  %buffer = getelementptr %Buffer, ptr %block, i64 %part
  %data = load ptr, ptr %buffer
  %length = call i64 @word(ptr %buffer, i64 1)
  %memory = call ptr @pointer(ptr %buffer, i64 3)
  %doubled = shl i64 %length, 1
  %ample = call i64 @llvm.umax.i64(i64 %doubled, i64 4)
  %capacity = call i64 @llvm.umax.i64(i64 %ample, i64 %needed)
  %huge = icmp ugt i64 %capacity, 1099511627776
  br i1 %huge, label %done, label %measure
measure:
  %skipped = mul i64 %before, %size
  %own = mul i64 %capacity, %size
  %both = add i64 %own, %skipped
  ; A whole word can be loaded from a small item.
  %bytes = add i64 %both, 8
  %starts = icmp eq ptr %data, %memory
  %plain = icmp eq i64 %before, 0
  %in.place = and i1 %starts, %plain
  %movable = select i1 %in.place, ptr %memory, ptr null
  %new = call ptr @realloc(ptr %movable, i64 %bytes)
  %first = getelementptr i8, ptr %new, i64 %skipped
  %none = icmp eq ptr %new, null
  br i1 %none, label %done, label %got
got:
  br i1 %in.place, label %finish, label %copy
copy:
  %used = mul i64 %length, %size
  call void @llvm.memcpy.p0.p0.i64(ptr %first, ptr %data, i64 %used, i1 false)
  call void @free(ptr %memory)
  br label %finish
finish:
  call void @pay(ptr %state, i64 %bytes)
  store ptr %first, ptr %buffer
  call void @set_word(ptr %buffer, i64 2, i64 %capacity)
  call void @set_pointer(ptr %buffer, i64 3, ptr %new)
  call void @set_word(ptr %buffer, i64 4, i64 %traced)
  store i64 1, ptr %words
  br label %done
done:
  ret i32 0
}

define internal void @move_items(ptr %buffer, i64 %size, i64 %to, i64 %from, i64 %count) nounwind {
  %data = load ptr, ptr %buffer
  %to.bytes = mul i64 %to, %size
  %from.bytes = mul i64 %from, %size
  %bytes = mul i64 %count, %size
  %target = getelementptr i8, ptr %data, i64 %to.bytes
  %source = getelementptr i8, ptr %data, i64 %from.bytes
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  ret void
}

; words: a list, an item's size, where to, where from, how many items
define i32 @treadle_move(ptr %state, ptr %words, i64 %count) nounwind {
  %buffer = load ptr, ptr %words
  %size = call i64 @word(ptr %words, i64 1)
  %to = call i64 @word(ptr %words, i64 2)
  %from = call i64 @word(ptr %words, i64 3)
  %items = call i64 @word(ptr %words, i64 4)
  call void @move_items(ptr %buffer, i64 %size, i64 %to, i64 %from, i64 %items)
  ret i32 0
}

; Drops the dead entries of a dict or a set, and gives it new slots: see `table_routines.py`.
; words: the table, the size of an entry, that of a value. Gives whether there was memory.
define i32 @treadle_rehash(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %table = load ptr, ptr %words
  %entry.size = call i64 @word(ptr %words, i64 1)
  %value.size = call i64 @word(ptr %words, i64 2)
  store i64 0, ptr %words
  %entries = getelementptr %Buffer, ptr %table, i64 1
  %values = getelementptr %Buffer, ptr %table, i64 2
  %live = call i64 @word(ptr %table, i64 5)
  %tripled = mul i64 %live, 3
  %ample = or i64 %tripled, 15
  %zeros = call i64 @llvm.ctlz.i64(i64 %ample, i1 false)
  %mask = lshr i64 -1, %zeros
  %size = add i64 %mask, 1
  %slots = call ptr @calloc(i64 %size, i64 8)
  %none = icmp eq ptr %slots, null
  br i1 %none, label %done, label %replace
replace:
  %bytes = shl i64 %size, 3
  call void @pay(ptr %state, i64 %bytes)
  call void @advise(ptr %slots, i64 %bytes)
  %old = call ptr @pointer(ptr %table, i64 3)
  call void @free(ptr %old)
  store ptr %slots, ptr %table
  call void @set_word(ptr %table, i64 1, i64 %size)
  call void @set_pointer(ptr %table, i64 3, ptr %slots)
  %data = load ptr, ptr %entries
  %total = call i64 @word(ptr %entries, i64 1)
  br label %look
look:
  %n = phi i64 [0, %replace], [%next, %test], [%next, %enter]
  %kept = phi i64 [0, %replace], [%kept, %test], [%kept.next, %enter]
  %next = add i64 %n, 1
  %more = icmp ult i64 %n, %total
  br i1 %more, label %test, label %finish
test:
  %offset = mul i64 %n, %entry.size
  %item = getelementptr i8, ptr %data, i64 %offset
  %hash = load i64, ptr %item
  %dead = icmp slt i64 %hash, 0
  br i1 %dead, label %look, label %keep
keep:
  %scaled = mul i64 %hash, %size
  %run = lshr i64 %scaled, 31
  %within = and i64 %hash, 7
  %home = add i64 %run, %within
  %stays = icmp eq i64 %kept, %n
  br i1 %stays, label %search, label %shift
shift:
  call void @move_items(ptr %entries, i64 %entry.size, i64 %kept, i64 %n, i64 1)
  call void @move_items(ptr %values, i64 %value.size, i64 %kept, i64 %n, i64 1)
  br label %search
search:
  %turn = phi i64 [%home, %keep], [%home, %shift], [%turn.next, %search]
  %turn.next = add i64 %turn, 1
  %place = and i64 %turn, %mask
  %slot = call i64 @word(ptr %slots, i64 %place)
  %taken = icmp ne i64 %slot, 0
  br i1 %taken, label %search, label %enter
enter:
  %kept.next = add i64 %kept, 1
  %high = shl i64 %hash, 32
  %word = or i64 %high, %kept.next
  call void @set_word(ptr %slots, i64 %place, i64 %word)
  br label %look
finish:
  call void @set_word(ptr %entries, i64 1, i64 %kept)
  call void @set_word(ptr %values, i64 1, i64 %kept)
  store i64 1, ptr %words
  br label %done
done:
  ret i32 0
}

; However the call has ended: lets Python copy back what it was given, and releases the held blocks.
define internal void @close_heap(ptr %state) nounwind {
entry:
  %count = call i64 @word(ptr %state, i64 9)
  %empty = icmp eq i64 %count, 0
  br i1 %empty, label %copy, label %test
test:
  %first = call ptr @held(ptr %state, i64 0)
  %contents = call i64 @word(ptr %first, i64 4)
  %has.leaves = icmp eq i64 %contents, 7
  br i1 %has.leaves, label %assign, label %copy
assign:
  call void @set_fields(ptr %state, ptr %first)
  br label %copy
copy:
  %finisher = call ptr @pointer(ptr %state, i64 15)
  %none = icmp eq ptr %finisher, null
  br i1 %none, label %sweep, label %finish
finish:
  %gil = call i32 @PyGILState_Ensure()
  %answer = call ptr @PyObject_CallNoArgs(ptr %finisher)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %keep, label %finished
keep:
  %data = load ptr, ptr %state
  call void @keep_exception(ptr %data)
  br label %finished
finished:
  call void @Py_DecRef(ptr %answer)
  call void @Py_DecRef(ptr %finisher)
  call void @PyGILState_Release(i32 %gil)
  br label %sweep
sweep:
  call void @sweep_held(ptr %state, i64 16)
  %blocks = call ptr @pointer(ptr %state, i64 11)
  call void @free(ptr %blocks)
  ret void
}
