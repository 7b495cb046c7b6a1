"""InfluxDB: line protocol, a spool on disk, a sender, and InfluxQL to read it back."""
