"""The back end for GPUs and other devices that have an OpenCL driver. It writes OpenCL C 1.2."""
