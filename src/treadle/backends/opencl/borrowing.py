"""Views PyOpenCL's arrays as `tr.Array`s, without copying."""

import threading
import weakref
from typing import Any

from treadle.backends.opencl import driver
from treadle.backends.opencl.memory import Block, Memory
from treadle.capture.arrays import Unusable
from treadle.runtime.array import make

# Views of one buffer share its number, so that their addresses show where they overlap.
_blocks: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def view_of(array: Any, device: Any) -> Any:
    cl, buffer, offset = driver.api(), array.base_data, array.offset
    shape, strides = tuple(map(int, array.shape)), tuple(map(int, array.strides))
    if buffer is None:  # It is empty.
        return device.allocate(shape, array.dtype)
    if not isinstance(buffer, cl.MemoryObjectHolder):
        return Unusable("a PyOpenCL array in shared virtual memory", "Give it a plain buffer.")
    is_writable = not buffer.get_info(cl.mem_info.FLAGS) & cl.mem_flags.READ_ONLY
    if (whole := buffer.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        buffer, offset = whole, offset + buffer.get_info(cl.mem_info.OFFSET)
    with _lock:
        block = _blocks.get(buffer.int_ptr)
        if block is None:  # It holds a plain handle, since the array's may belong to a pool.
            block = _blocks[buffer.int_ptr] = device.pool.borrow(
                cl.Buffer.from_int_ptr(buffer.int_ptr)
            )
    own = device.commands
    if others := [event for event in array.events if event.command_queue != own]:
        cl.enqueue_barrier(own, wait_for=others)
    memory = Memory((block, array), None if array.queue == own else array)
    return make(
        memory, device, block.address + int(offset), array.dtype, shape, strides, is_writable
    )
