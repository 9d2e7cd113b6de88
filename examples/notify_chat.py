#!/usr/bin/env python3
"""A blocked hook that posts to a Slack or Mattermost webhook: notify_chat.py URL_FILE

The URL is a secret. It is in a file because plans show a hook's arguments.
"""

import html
import json
import sys
import urllib.error
import urllib.request
from pathlib import Path

from protocol import Failed, Json, answer


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the message, and look like success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def text(status: Json) -> str:
    lines = [f"[{status['cluster']}] {status['summary']} is waiting at {status['step']}"]
    for blocker in status["blockers"][:10]:
        lines.append(f"- {blocker['message']}. {blocker.get('remedy', '')}".rstrip())
    # Words from the cluster must not become mentions or links.
    return html.escape("\n".join(lines), quote=False)


def main(request: Json) -> Json:
    try:
        url = Path(sys.argv[1]).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise Failed(f"cannot read the file with the webhook's URL: {error.strerror}") from None
    if not url.startswith(("https://", "http://")):
        raise Failed("the webhook's URL should start with https://")
    body = json.dumps({"text": text(request["status"])}).encode()
    post = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        urllib.request.build_opener(NoRedirects).open(post, timeout=10).close()
    except urllib.error.HTTPError as error:
        raise Failed(f"the webhook answered {error.code}") from None
    except OSError:
        raise Failed("the webhook does not answer") from None
    return {"message": "told the chat"}


if __name__ == "__main__":
    answer(main)
