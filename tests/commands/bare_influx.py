"""An InfluxDB as its package leaves it."""

from tests.servers import InfluxServer


class BareInflux(InfluxServer):
    def _prepare(self):
        """This server gets no administrator."""
