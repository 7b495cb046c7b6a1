"""Where points also go, never to be read back by gpumon."""
