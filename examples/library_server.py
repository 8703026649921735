"""An MCP server with the catalogue of an invented library. library.jsonl asks what only its tools can tell.

With no argument it speaks over stdio. With a port it serves http://127.0.0.1:PORT/mcp.
"""

import sys

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

BOOKS = {
    "Salt Roads": {"author": "Imre Voss", "year": 1962, "pages": 214},
    "Tin Harbour": {"author": "Imre Voss", "year": 1971, "pages": 388},
    "Late Orchard": {"author": "Imre Voss", "year": 1984, "pages": 152},
    "Nine Bridges": {"author": "Oda Marlin", "year": 1958, "pages": 301},
    "Paper Winter": {"author": "Oda Marlin", "year": 1990, "pages": 127},
    "Glass Meadow": {"author": "Pell Anand", "year": 2003, "pages": 445},
    "Slow Comet": {"author": "Pell Anand", "year": 2011, "pages": 96},
    "Quiet Engine": {"author": "Runa Keel", "year": 1977, "pages": 263},
}
# Where every tool says so, all episodes share one process. Otherwise each starts its own.
ONLY_READS = ToolAnnotations(read_only_hint=True)
server = MCPServer("library", log_level="WARNING")


@server.tool(annotations=ONLY_READS)
def look_up(title: str) -> dict:
    """Give a book's author, year and number of pages."""
    if title not in BOOKS:
        raise ToolError("the library has no book of that title")
    return BOOKS[title]


@server.tool(annotations=ONLY_READS)
def books_by(author: str) -> list[str]:
    """List the titles of an author's books."""
    return [title for title, book in BOOKS.items() if book["author"] == author]


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
