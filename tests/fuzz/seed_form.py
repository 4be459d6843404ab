"""Writes the first inputs of fuzz_form into a folder."""

import sys
from pathlib import Path

FORM = (
    b'multipart/form-data; boundary="a"\n'
    b'--a\r\nContent-Disposition: form-data; name=text; filename="b\\"c"\r\n\r\nd\r\n'
    b'--a\r\nContent-Disposition: form-data; name="image"\r\n'
    b"Content-Type: multipart/mixed; boundary=e\r\n\r\n--e\r\n\r\nf\r\n--e--\r\n\r\n--a--\r\n"
)

Path(sys.argv[1], "form").write_bytes(FORM)
