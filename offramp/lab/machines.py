"""The lab's provider command, which forwards Offramp's request to the running lab."""

import json
import socket
import sys


def ask(endpoint_file: str, request: str) -> tuple[int, dict[str, object]]:
    with open(endpoint_file) as file:
        lab = json.load(file)
    with socket.create_connection((lab["host"], lab["port"])) as connection:
        connection.sendall(f"{lab['token']}\n{request}".encode())
        status, output = json.load(connection.makefile())
    return status, output


def main() -> int:
    status, output = ask(sys.argv[1], sys.stdin.read())
    print(json.dumps(output))
    return status


if __name__ == "__main__":
    sys.exit(main())
