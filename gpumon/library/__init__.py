"""The implementation of the library. Users import its public names from `gpumon`."""
