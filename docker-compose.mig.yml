# Lets the gpumon service see MIG instances. In .env:
#   COMPOSE_FILE=docker-compose.yml:docker-compose.mig.yml
services:
  gpumon:
    cap_add: [SYS_ADMIN]  # NVIDIA's runtime refuses the variable without it
    environment:
      NVIDIA_MIG_MONITOR_DEVICES: all
