# node-problem-detector with gpumon beside it. See docs/health.md.
ARG DETECTOR_IMAGE
FROM ${DETECTOR_IMAGE} AS detector

FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /source/
COPY gpumon /source/gpumon
RUN python -m venv /opt/gpumon && /opt/gpumon/bin/pip install --no-cache-dir /source && rm -r /source
COPY --from=detector /node-problem-detector /node-problem-detector
COPY deploy/node-problem-detector.json /config/gpumon.json
ENTRYPOINT ["/node-problem-detector", "--config.custom-plugin-monitor=/config/gpumon.json"]
