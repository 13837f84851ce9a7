"""The first release kept no receipts, so its results are known by their looks.

Today's results look different on purpose: an edited copy of one has no receipt either, and must not pass.
"""

import mmap
import re
from pathlib import Path

_PAGE = rb"<!doctype html>\n.{100,300}'unsafe-inline'\">\n%b<title>%b</title>\n.*</html>\n?\Z"
_PNG = rb"\x89PNG.{8}IHDR"
_CELL = rb'(?:[^",\r\n]*+|"(?:[^"]|"")*+")'
_LOOKS = {
    # People write 0.9 and spreadsheets end lines in CRLF. The program gave six decimals.
    ("predict", ".csv"): rb'path,label,confidence\n(?=\Z|.*?,"?0\.\d{5})(?:%b,%b,"?[01]\.\d{1,6}"?\n)*+\Z'
    % (_CELL, _CELL),
    ("predict", ".png"): _PNG + rb".{21}PLTE\x00\x00\x00\x16\x4f\xd9.{759}\x8c\xbb\xff.{8}IDAT",
    ("explain", ".png"): _PNG + rb"\x00\x00\x03\x84.{17}tEXtSoftware\x00Matplotlib .{40,60}pHYs(\x00\x00\x0d\xd7){2}",
    ("export", ".onnx"): rb"\x08.\x12\x07pytorch.*\x0a\x07classes\x12.*\x0a\x0binput_shape\x12.*\x0a\x06resize\x12",
    ("compare", ".html"): _PAGE % (b"", b"Runs compared"),
    # Today's pass too: the folder is reproduce's own, and must go on after a copy has lost its receipts.
    ("reproduce", ".html"): _PAGE % (rb"(?:<meta [^>]*>\n)?", rb"The paper&#39;s experiments on [^<]*"),
    ("reproduce", ".csv"): rb"model,seed,shortened,[a-z_,]*\n(?:[^,]*,\d+,(?:True|False)(?:,[^,\r\n]*){7}\n)*\Z",
}


def looks_written_by(path: Path, command: str) -> bool:
    if not (looks := _LOOKS.get((command, path.suffix.lower()))):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.match(looks, content, re.DOTALL))
