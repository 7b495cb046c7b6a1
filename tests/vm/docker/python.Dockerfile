# Stands in for the official Python image. pip finds every wheel here, and compiles nothing.
FROM debian
COPY . /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels PIP_BREAK_SYSTEM_PACKAGES=1 PIP_COMPILE=0
