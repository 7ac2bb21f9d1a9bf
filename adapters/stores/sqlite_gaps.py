"""Prints the unused space in the middle of each b-tree page of a SQLite file.

`secure_delete` zeroes a row when it is deleted. But when SQLite rearranges a page, it can leave a
stale copy of a live row in that space, and the copy outlasts the row.

This runs as a program of its own, since closing a file drops all of a process's locks on it.
"""

import sys

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By a page's first byte, which tells the kind of b-tree page. No other page begins with these."""

_PAGES_A_READ = 256


def main(path: str, page_size: int) -> None:
    with open(path, "rb") as file:
        file.seek(page_size)  # the first page holds only the schema
        while pages := file.read(_PAGES_A_READ * page_size):
            for page in range(0, len(pages), page_size):
                if header := _HEADER_BYTES.get(pages[page]):
                    cells = int.from_bytes(pages[page + 3 : page + 5])
                    content = int.from_bytes(pages[page + 5 : page + 7]) or 2**16
                    if gap := pages[page + header + 2 * cells : page + content].strip(b"\0"):
                        sys.stdout.buffer.write(gap + b"\0")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
