"""A folder served on this machine as an object store would serve it: in ranges, and only to a signed address."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

_started = []


@contextmanager
def serving(folder):
    """Yield the host and port. The server is a process of its own, as GDAL may hold Python's lock while it waits."""
    with subprocess.Popen([sys.executable, "-u", __file__, folder], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


class _Store(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        is_signed = re.search(r"sig=[^.]+$", address.query)  # GDAL looks for sidecars by adding to the signature
        path = Path(sys.argv[1], address.path.lstrip("/"))
        if not is_signed or not path.is_file():
            self.send_error(404 if is_signed else 403)
            return
        if self._misbehaves(path.with_name("trouble.json")):
            return
        data = path.read_bytes()
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first = int(asked[1]) if asked else 0
        part = data[first : int(asked[2]) + 1] if asked else data
        self.send_response(206 if asked else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(len(part)))
        if asked:
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(part)

    do_HEAD = do_GET

    def _misbehaves(self, plan):
        """`plan` gives a `status`, or none to stall, for so many `seconds` from a request for `first_byte` on."""
        trouble = json.loads(plan.read_text()) if plan.exists() else None
        first_byte = int(re.match(r"bytes=(\d+)|", self.headers.get("Range", ""))[1] or 0)
        if not trouble or (not _started and first_byte < trouble.get("first_byte", 0)):
            return False
        _started.append(time.monotonic())
        if time.monotonic() > _started[0] + trouble.get("seconds", 60):
            return False
        plan.with_name("refused.log").write_text(str(len(_started)))
        if "status" not in trouble:
            time.sleep(60)
            return True
        self.send_response(trouble["status"])
        if "retry_after" in trouble:
            self.send_header("Retry-After", trouble["retry_after"])
        self.send_header("Content-Length", "0")
        self.end_headers()
        return True

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Store)
    print(server.server_port)
    server.serve_forever()
