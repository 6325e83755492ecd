/* QEMU's `virt` board, in machine mode. */
__asm__(
    ".section .text.start, \"ax\"\n"
    ".globl _start\n"
    "_start:\n"
    "    la sp, stack_end\n"
    "    la t0, 1f\n"
    "    csrw mtvec, t0\n"
    "    li t0, 1 << 13 | 1 << 9\n" /* turn on the floating-point and vector units */
    "    csrs mstatus, t0\n"
    "    tail main\n"
    ".balign 4\n"
    "1:  la sp, stack_end\n"
    "    tail trapped\n"
    ".text\n");

static uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t result __asm__("a0") = operation;
    register const void *block __asm__("a1") = arguments;
    __asm__ volatile(
        ".balign 16\n"
        ".option push\n"
        ".option norvc\n"
        "slli zero, zero, 31\n"
        "ebreak\n"
        "srai zero, zero, 7\n"
        ".option pop"
        : "+r"(result) : "r"(block) : "memory");
    return result;
}

static inline uint64_t instructions(void) {
    uintptr_t low;
#if __riscv_xlen == 32
    uint32_t high, again;
    do {
        __asm__ volatile("rdinstreth %0\n rdinstret %1\n rdinstreth %2"
                         : "=r"(high), "=r"(low), "=r"(again) : : "memory");
    } while (high != again);
    return (uint64_t)high << 32 | low;
#else
    __asm__ volatile("rdinstret %0" : "=r"(low) : : "memory");
    return low;
#endif
}

static inline uintptr_t stack_pointer(void) {
    uintptr_t address;
    __asm__ volatile("mv %0, sp" : "=r"(address));
    return address;
}
