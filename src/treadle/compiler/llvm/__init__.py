"""From the IR to LLVM IR. It is written as text, which is far quicker than `llvmlite.ir`."""
