/* QEMU's `virt` board, at EL1. Without the MMU, every unaligned access would trap. */

/* Gigabyte pages, of which the second is the RAM: a block, already accessed, inner shareable. */
__attribute__((aligned(4096))) const uint64_t page_table[4] = {0, 0x40000000 | 0x701};

__asm__(
    ".section .text.start, \"ax\"\n"
    ".globl _start\n"
    "_start:\n"
    "    ldr x0, =stack_end\n"
    "    mov sp, x0\n"
    "    adr x0, 1f\n"
    "    msr vbar_el1, x0\n"
    "    mov x0, 3 << 20\n" /* turn on NEON */
    "    msr cpacr_el1, x0\n"
    "    mov x0, 0xFF\n" /* ordinary cached memory */
    "    msr mair_el1, x0\n"
    "    ldr x0, =1 << 23 | 32\n" /* one table, for 32-bit addresses */
    "    msr tcr_el1, x0\n"
    "    ldr x0, =page_table\n"
    "    msr ttbr0_el1, x0\n"
    "    mrs x0, sctlr_el1\n"
    "    orr x0, x0, 1\n"
    "    msr sctlr_el1, x0\n"
    "    mov x0, 0x41\n" /* start the cycle counter, with 64 bits */
    "    msr pmcr_el0, x0\n"
    "    mov x0, 1 << 31\n"
    "    msr pmcntenset_el0, x0\n"
    "    isb\n"
    "    b main\n"
    ".balign 2048\n"
    "1:  .rept 16\n"
    "    b trapped\n"
    "    .balign 128\n"
    "    .endr\n"
    ".text\n");

static uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t result __asm__("x0") = operation;
    register const void *block __asm__("x1") = arguments;
    __asm__ volatile("hlt 0xF000" : "+r"(result) : "r"(block) : "memory");
    return result;
}

/* With `-icount shift=0`, QEMU's cycle counter advances by one for each instruction. */
static inline uint64_t instructions(void) {
    uint64_t count;
    __asm__ volatile("mrs %0, pmccntr_el0" : "=r"(count) : : "memory");
    return count;
}

static inline uintptr_t stack_pointer(void) {
    uintptr_t address;
    __asm__ volatile("mov %0, sp" : "=r"(address));
    return address;
}
