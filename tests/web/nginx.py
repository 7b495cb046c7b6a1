"""A real nginx with TLS on loopback, set up as the manual says."""

import re
import ssl

import trustme

from tests.servers import Server
from tests.support import ROOT, program
from tests.web.client import get

NAME = "lab.example.org"
_TEMPORARY_FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def manuals_location(prefix, pages_port):
    """Returns the nginx block of docs/web.md, with another path prefix and port."""
    (block,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/web.md").read_text(), re.DOTALL)
    return block.replace("/gpus", prefix).replace(":9836", f":{pages_port}")


class Nginx(Server):
    """It serves one `location` block under any host name."""

    def __init__(self, folder, location):
        super().__init__(folder)
        self._location, authority = location, trustme.CA()
        authority.configure_trust(tls := ssl.create_default_context())
        self._tls, certificate = tls, authority.issue_cert("127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")

    def get(self, path, **options):
        return get(self.port, path, tls=self._tls, **{"Host": NAME} | options)

    def _answers(self):
        try:
            return self.get("/ready").status == 204
        except OSError:
            return False

    def _command(self):
        (path := self.folder / "nginx.conf").write_text(f"""
            daemon off;
            master_process off;
            pid nginx.pid;
            events {{}}
            http {{
                access_log off;
                {"".join(f"{name}_temp_path {name};" for name in _TEMPORARY_FOLDERS)}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate server.pem;
                    ssl_certificate_key server.pem;
                    location = /ready {{ return 204; }}
                    {self._location}
                }}
            }}
        """)
        return [program("nginx"), "-e", "stderr", "-p", self.folder, "-c", path]
