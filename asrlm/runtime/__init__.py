"""The execution platform: JIT compilation, devices, threads, int8 layers and the model hub."""
