; The part of `host.ll` that copies plain lists to and from Python, and sets objects' fields.
;
; The plan of an item is a leaf in which each word after the header is twice a constant, or 1 more
; than twice an offset in the item. That of a tuple has the plans of its parts after the header.
; That of a list has its pointer and its item's size in the same way, and then its item's plan.

declare i32 @PyList_SetItem(ptr, i64, ptr)
declare i32 @PyObject_GenericSetAttr(ptr, ptr, ptr)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyErr_NoMemory()
declare ptr @PyErr_Occurred()
declare ptr @PyList_New(i64)
declare ptr @PyTuple_New(i64)

define internal i64 @length_of(ptr %leaf) alwaysinline {
  %header = load i64, ptr %leaf
  %shifted = lshr i64 %header, 8
  %length = and i64 %shifted, 255
  ret i64 %length
}

define internal i64 @planned(ptr %plan, i64 %n, ptr %item) alwaysinline {
entry:
  %code = call i64 @word(ptr %plan, i64 %n)
  %half = ashr i64 %code, 1
  %is.offset = trunc i64 %code to i1
  br i1 %is.offset, label %load, label %constant
load:
  %at = getelementptr i8, ptr %item, i64 %half
  %word = load i64, ptr %at, align 1
  ret i64 %word
constant:
  ret i64 %half
}

define internal ptr @box_item(ptr %state, ptr %plan, ptr %item) #0 {
entry:
  %leaf = alloca [256 x i64]
  %header = load i64, ptr %plan
  %length = call i64 @length_of(ptr %plan)
  %kind = trunc i64 %header to i8
  store i64 %header, ptr %leaf
  switch i8 %kind, label %look [i8 8, label %list  i8 9, label %tuple]
look:
  %n = phi i64 [1, %entry], [%next, %look]
  %word = call i64 @planned(ptr %plan, i64 %n, ptr %item)
  call void @set_word(ptr %leaf, i64 %n, i64 %word)
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, %length
  br i1 %more, label %look, label %box
box:
  %boxed = call ptr @box(ptr %state, ptr %leaf)
  ret ptr %boxed
list:
  %address = call i64 @planned(ptr %plan, i64 1, ptr %item)
  %buffer = inttoptr i64 %address to ptr
  %as.list = call ptr @box_list(ptr %state, ptr %plan, ptr %buffer)
  ret ptr %as.list
tuple:
  %count = lshr i64 %header, 32
  %made = call ptr @PyTuple_New(i64 %count)
  %first = getelementptr i64, ptr %plan, i64 1
  %none = icmp eq ptr %made, null
  br i1 %none, label %failed, label %parts
parts:
  %k = phi i64 [0, %tuple], [%k.next, %set]
  %own = phi ptr [%first, %tuple], [%following, %set]
  %left = icmp ult i64 %k, %count
  br i1 %left, label %part, label %done
part:
  %object = call ptr @box_item(ptr %state, ptr %own, ptr %item)
  %missing = icmp eq ptr %object, null
  br i1 %missing, label %failed, label %set
set:
  call i32 @PyTuple_SetItem(ptr %made, i64 %k, ptr %object)
  %k.next = add i64 %k, 1
  %words = call i64 @length_of(ptr %own)
  %following = getelementptr i64, ptr %own, i64 %words
  br label %parts
done:
  ret ptr %made
failed:
  call void @Py_DecRef(ptr %made)
  ret ptr null
}

; A list that came from Python, or that is met again, is the object that its last word notes.
define internal ptr @box_list(ptr %state, ptr %plan, ptr %buffer) nounwind {
entry:
  %known = call ptr @pointer(ptr %buffer, i64 5)
  %is.new = icmp eq ptr %known, null
  br i1 %is.new, label %make, label %again
again:
  call void @Py_IncRef(ptr %known)
  ret ptr %known
make:
  %data = load ptr, ptr %buffer
  %length = call i64 @word(ptr %buffer, i64 1)
  %size = call i64 @planned(ptr %plan, i64 2, ptr null)
  %own = getelementptr i64, ptr %plan, i64 3
  %made = call ptr @PyList_New(i64 %length)
  call void @set_pointer(ptr %buffer, i64 5, ptr %made)
  %none = icmp eq ptr %made, null
  br i1 %none, label %failed, label %look
look:
  %n = phi i64 [0, %make], [%next, %set]
  %item = phi ptr [%data, %make], [%following, %set]
  %more = icmp ult i64 %n, %length
  br i1 %more, label %box, label %done
box:
  %object = call ptr @box_item(ptr %state, ptr %own, ptr %item)
  %missing = icmp eq ptr %object, null
  br i1 %missing, label %failed, label %set
set:
  call i32 @PyList_SetItem(ptr %made, i64 %n, ptr %object)
  %next = add i64 %n, 1
  %following = getelementptr i8, ptr %item, i64 %size
  br label %look
done:
  ret ptr %made
failed:
  call void @Py_DecRef(ptr %made)
  ret ptr null
}

; Each 16 words of the block are an object, the place of a name among the state's tables, and the
; leaf that the function has last assigned to that field, if any. With 0 for the place, the object is
; a list, which gets the items of the leaf.
define internal void @set_fields(ptr %state, ptr %block) nounwind {
entry:
  %gil = call i32 @PyGILState_Ensure()
  %tables = call ptr @pointer(ptr %state, i64 3)
  %first = load ptr, ptr %block
  %size = call i64 @word(ptr %block, i64 1)
  %end = getelementptr i8, ptr %first, i64 %size
  br label %look
look:
  %field = phi ptr [%first, %entry], [%next, %test], [%next, %stored]
  %next = getelementptr i64, ptr %field, i64 16
  %more = icmp ult ptr %field, %end
  br i1 %more, label %test, label %done
test:
  %leaf = getelementptr i64, ptr %field, i64 2
  %header = load i64, ptr %leaf
  %unset = icmp eq i64 %header, 0
  br i1 %unset, label %look, label %box
box:
  %owner = load ptr, ptr %field
  %place = call i64 @word(ptr %field, i64 1)
  %is.list = icmp eq i64 %place, 0
  br i1 %is.list, label %list, label %plain
list:
  %buffer = call ptr @pointer(ptr %leaf, i64 1)
  call void @set_word(ptr %buffer, i64 5, i64 0)
  %items = call ptr @box(ptr %state, ptr %leaf)
  call void @set_pointer(ptr %buffer, i64 5, ptr %owner)
  %no.items = icmp eq ptr %items, null
  br i1 %no.items, label %raised, label %replace
replace:
  %replaced = call i32 @PyList_SetSlice(ptr %owner, i64 0, i64 9223372036854775807, ptr %items)
  br label %stored
plain:
  %boxed = call ptr @box(ptr %state, ptr %leaf)
  %none = icmp eq ptr %boxed, null
  br i1 %none, label %raised, label %set
set:
  %name = call ptr @PyTuple_GetItem(ptr %tables, i64 %place)
  %assigned = call i32 @PyObject_GenericSetAttr(ptr %owner, ptr %name, ptr %boxed)
  br label %stored
stored:
  %value = phi ptr [%items, %replace], [%boxed, %set]
  %status = phi i32 [%replaced, %replace], [%assigned, %set]
  call void @Py_DecRef(ptr %value)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %look, label %raised
raised:
  %data = load ptr, ptr %state
  call void @keep_exception(ptr %data)
  br label %done
done:
  call void @PyGILState_Release(i32 %gil)
  ret void
}

; Fills an empty list with the numbers of Python's. A float, and each of NumPy's, lies where an
; array's pointer does. words: those of `treadle_reserve`, whether they are ints, and the list.
define i32 @treadle_unbox(ptr %state, ptr %words, i64 %count) nounwind {
entry:
  %word = alloca i64
  %buffer = load ptr, ptr %words
  %size = call i64 @word(ptr %words, i64 2)
  %whole = call i64 @word(ptr %words, i64 6)
  %are.whole = icmp ne i64 %whole, 0
  %list = call ptr @pointer(ptr %words, i64 7)
  %field = load i64, ptr @data_field
  %gil = call i32 @PyGILState_Ensure()
  %length = call i64 @PyList_Size(ptr %list)
  call void @set_word(ptr %words, i64 4, i64 %length)
  call i32 @treadle_reserve(ptr %state, ptr %words, i64 6)
  %found = load i64, ptr %words
  %none = icmp eq i64 %found, 0
  br i1 %none, label %exhausted, label %start
exhausted:
  call ptr @PyErr_NoMemory()
  br label %finish
start:
  call void @set_word(ptr %buffer, i64 1, i64 %length)
  call void @set_pointer(ptr %buffer, i64 5, ptr %list)
  %data = load ptr, ptr %buffer
  br label %look
look:
  %n = phi i64 [0, %start], [%next, %store]
  %place = phi ptr [%data, %start], [%following, %store]
  %more = icmp ult i64 %n, %length
  br i1 %more, label %item, label %finish
item:
  %number = call ptr @PyList_GetItem(ptr %list, i64 %n)
  %own = getelementptr i8, ptr %number, i64 %field
  br i1 %are.whole, label %convert, label %store
convert:
  %value = call i64 @PyLong_AsLongLong(ptr %number)
  store i64 %value, ptr %word
  br label %store
store:
  %source = phi ptr [%own, %item], [%word, %convert]
  call void @llvm.memcpy.p0.p0.i64(ptr %place, ptr %source, i64 %size, i1 false)
  %next = add i64 %n, 1
  %following = getelementptr i8, ptr %place, i64 %size
  br label %look
finish:
  %error = call ptr @PyErr_Occurred()
  %fine = icmp eq ptr %error, null
  br i1 %fine, label %done, label %raised
raised:
  %launch = load ptr, ptr %state
  call void @keep_exception(ptr %launch)
  br label %done
done:
  %ended = phi i32 [0, %finish], [1, %raised]
  call void @PyGILState_Release(i32 %gil)
  ret i32 %ended
}
