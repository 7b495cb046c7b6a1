"""InfluxDB: line protocol, a spool on disk, a sender, and a reader that uses InfluxQL."""
