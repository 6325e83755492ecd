"""Reading and writing the IR: text, JSON and binary."""

MAGIC = b"\x89SVB\r\n\x1a\n"  # starts the binary form. As in PNG, a transfer in text mode spoils it
