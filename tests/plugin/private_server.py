"""The sample scene as a file on loopback, given only for a signature, a password or an S3 key.

It runs as a program, since QGIS holds Python's lock in some of the calls that read a raster. It prints its port.
"""

import base64
import contextlib
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SAMPLE = Path(__file__).parents[2] / "resources/sample/rotterdam.tif"

# The slash and the at sign are there because they mean something else in an address.
WORD = "opensesame"
SIGNATURE = f"made/{WORD}"
LOGIN = f"p@{WORD}"
KEY_ID = f"id{WORD}"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.reply()

    def do_GET(self):
        with contextlib.suppress(ConnectionError):
            self.wfile.write(self.reply())

    def reply(self):
        path, _, query = self.path.partition("?")
        authorization = self.headers.get("Authorization", "")
        basic = "Basic " + base64.b64encode(f"ann:{LOGIN}".encode()).decode()
        body = b""
        if not path.endswith("/scene.tif"):
            self.send_response(404)
        elif query != f"sig={SIGNATURE}" and authorization != basic and f"={KEY_ID}/" not in authorization:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="imagery"')
        elif asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            whole = SAMPLE.read_bytes()
            first = int(asked[1])
            body = whole[first : int(asked[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
        else:
            body = SAMPLE.read_bytes()
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()
