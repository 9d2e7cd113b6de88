"""The lab's provider command, which forwards Offramp's request to the running lab."""

import json
import socket
import sys


def main() -> int:
    with open(sys.argv[1]) as file:
        lab = json.load(file)
    with socket.create_connection((lab["host"], lab["port"])) as connection:
        connection.sendall(f"{lab['token']}\n{sys.stdin.read()}".encode())
        status, output = json.load(connection.makefile())
    print(json.dumps(output))
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
