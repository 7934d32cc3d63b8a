"""A web server on loopback that stores what is PUT and serves it again, and a plugin for `store://` URLs."""

import contextlib
import http.server
import sys
import threading
from urllib.parse import unquote

# It keeps `store://host/path` in the folder that $STORE names, and notes each call there.
PLUGIN = rf"""#!{sys.executable} -IS
import json, os, re, shutil, sys
if sys.argv[1] == "-classad":
    print('MultipleFileSupport = true\nPluginType = "FileTransfer"\nSupportedMethods = "Store,osdf"')
    sys.exit()
store, status = os.environ["STORE"], 0
with open(store + "/calls", "a") as calls:
    print(*sys.argv[1::2], file=calls)
with open(sys.argv[4], "r+") as results:
    for path, url in re.findall(r'LocalFileName = "(.*?)"; Url = "(.*?)"', open(sys.argv[2]).read()):
        ends, error = [store + "/" + url.split("/", 3)[3].partition("?")[0], path], ""
        try:
            os.makedirs(os.path.dirname(ends[0]), exist_ok=True)
            if "lie" not in url:
                shutil.copy(*(ends[::-1] if "-upload" in sys.argv else ends))
        except OSError:
            error, status = "no [such] object: " + url, 7
        results.write(
            f"[\n TransferUrl = {{json.dumps(url)}};\n TransferSuccess = {{not error}};\n"
            f" TransferError = {{json.dumps(error)}}; DeveloperData = [ Tries = {{{{ 1 }}}} ]\n]\n"
        )
sys.exit(status)
"""


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.server.files.get(unquote(self.path))
        self._reply(404 if body is None else 200, body or b"")

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.startswith("/moved/"):
            self._reply(307, Location=self.path.removeprefix("/moved"))
        elif self.path.startswith("/locked/"):
            self._reply(403)
        else:
            self.server.files[unquote(self.path)] = body
            self._reply(201)

    def _reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_store():
    """Yield the server. It has its `url`, and its `files` by path."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
