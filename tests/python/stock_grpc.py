"""Calls a gateway that holds over 4 MiB of facts with grpcio, on its default settings."""

import sys

import grpc

channel = grpc.insecure_channel(f"unix:{sys.argv[1]}", [("grpc.default_authority", "localhost")])
fetch = channel.unary_unary("/bsfg.v1.BoundaryService/FetchFacts")
append = channel.unary_unary("/bsfg.v1.BoundaryService/AppendFacts")
check = channel.unary_unary("/grpc.health.v1.Health/Check")
watch = channel.unary_stream("/grpc.health.v1.Health/Watch")

LIMIT_10000, SERVING = b"\x18\x90\x4e", b"\x08\x01"


def failure(call, request):
    try:
        call(request)
    except grpc.RpcError as error:
        return error.code(), error.details().split(":")[0]
    return None


assert 4_100_000 < len(fetch(LIMIT_10000)) <= 4 << 20
assert failure(append, bytes(17 << 20)) == (grpc.StatusCode.INVALID_ARGUMENT, "too_large")
assert check(b"") == SERVING
assert next(watch(b"")) == SERVING
assert failure(check, b"\x0a\x01x")[0] == grpc.StatusCode.NOT_FOUND
