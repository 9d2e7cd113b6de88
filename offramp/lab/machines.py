"""The lab's provider command. It hands Offramp's request to the running lab."""

import json
import socket
import sys


def main() -> int:
    with open(sys.argv[1]) as file:
        lab = json.load(file)
    with socket.create_connection((lab["host"], lab["port"])) as connection:
        connection.sendall(f"{lab['token']}\n{sys.stdin.read()}".encode())
        status, said = json.load(connection.makefile())
    print(json.dumps(said))
    return int(status)


if __name__ == "__main__":
    sys.exit(main())
