"""shop.Shop on grpcio. Messages stay raw bytes, so no stubs are needed.

Usage: shop.py PORT JOURNAL. Prints its port once it is serving, and writes each
request that reaches a handler to the journal. Metadata scripts a call:

    fail-times, fail-code   abort this many attempts with this code
    pushback                send this as grpc-retry-pushback-ms when aborting
    break-stream            fail ListItems after its messages
    stall                   do not finish until the call is over
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc

journal = open(sys.argv[2], "ab", buffering=0)


def admit(context, message):
    script = dict(context.invocation_metadata())
    attempt = int(script.get("grpc-previous-rpc-attempts", 0))
    entry = {
        # A short name follows its field's tag and length.
        "name": message[2:].decode(),
        "previous_attempts": attempt,
        "at": time.monotonic(),
        "time_left": context.time_remaining(),
    }
    journal.write(json.dumps(entry).encode() + b"\n")
    if attempt < int(script.get("fail-times", 0)):
        if "pushback" in script:
            context.set_trailing_metadata([("grpc-retry-pushback-ms", script["pushback"])])
        context.abort(grpc.StatusCode[script["fail-code"]], "from grpcio")
    return script


def stall_if_asked(context, script):
    over = threading.Event()
    if "stall" in script and context.add_callback(over.set):
        over.wait()


def get_item(message, context):
    stall_if_asked(context, admit(context, message))
    return message


def place_order(messages, context):
    last = list(messages)[-1]
    admit(context, last)
    return last


def list_items(message, context):
    script = admit(context, message)
    yield from (message, message)
    stall_if_asked(context, script)
    if "break-stream" in script:
        context.abort(grpc.StatusCode.UNAVAILABLE, "from grpcio")


def haggle(messages, context):
    for message in messages:
        admit(context, message)
        yield message


shop = grpc.method_handlers_generic_handler(
    "shop.Shop",
    {
        "GetItem": grpc.unary_unary_rpc_method_handler(get_item),
        "PlaceOrder": grpc.stream_unary_rpc_method_handler(place_order),
        "ListItems": grpc.unary_stream_rpc_method_handler(list_items),
        "Haggle": grpc.stream_stream_rpc_method_handler(haggle),
    },
)
server = grpc.server(ThreadPoolExecutor(16), [shop], options=[("grpc.so_reuseport", 0)])
port = server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
print(port, flush=True)
server.wait_for_termination()
