apiVersion: v2
name: gpumon
description: Records the NVIDIA GPUs of every node, and serves the answers
version: 1.0.0
