"""From a job and its captured values to LLVM IR. `pipeline.py` shows the stages in order."""
