"""Raw replies for the scripted server."""

import json

STREAM = b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
DONE = b"data: [DONE]\n\n"


def event(document):
    return b"data: " + json.dumps(document).encode() + b"\n\n"


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


def text(words, finish=None):
    return event({"choices": [{"text": words, "finish_reason": finish}]})


def whole(status, document):
    body = json.dumps(document).encode()
    return b"HTTP/1.0 %d Status\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)
