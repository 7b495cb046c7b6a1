"""The way to InfluxDB: line protocol, a spool on disk, and a sender."""
