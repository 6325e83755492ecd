"""Running an object file for another CPU: linked with a bare-metal harness, under QEMU."""
