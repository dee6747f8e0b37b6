"""Run as a program: prints its port, serves ./scene.tif in every folder, and notes each request in ./requests.log."""

import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with Path("requests.log").open("a") as log:
            print(self.path, file=log)
        if not self.path.partition("?")[0].endswith("/scene.tif"):
            self.send_error(404)
            return
        pixels = Path("scene.tif").read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{len(pixels)}")))
        part = pixels[first : last + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", len(part))
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(pixels)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(part)

    do_HEAD = do_GET


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
