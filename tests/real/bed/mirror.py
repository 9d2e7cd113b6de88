"""The bed's web server: its apt repository, its image registry, and releases of programs.

It runs in the bed's network as `python mirror.py ADDRESS PORT FOLDER`.
"""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        if "/manifests/" in path:
            return "application/vnd.oci.image.manifest.v1+json"
        return "application/octet-stream"

    def send_head(self):
        # apt would take a source that it has been pointed away from for unchanged.
        del self.headers["If-Modified-Since"]
        return super().send_head()


if __name__ == "__main__":
    address, port, folder = sys.argv[1:]
    ThreadingHTTPServer((address, int(port)), partial(Handler, directory=folder)).serve_forever()
