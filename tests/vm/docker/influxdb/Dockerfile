# Stands in for the official InfluxDB image.
FROM debian
COPY start /start
CMD ["/start"]
