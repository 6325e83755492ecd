/* Runs a model once, on a memory image that the host prepares and then reads back.
 *
 * The files travel by semihosting, so this needs no C library. `firmware.py` defines the macros
 * KERNELS, MEMORY_BYTES, STACK_BYTES and ARGUMENTS. */
#include "model.h"

/* Each board has _start, which calls main and sends traps to `trapped`, and these three. */
static uintptr_t semihost(uintptr_t operation, const void *arguments);
static inline uint64_t instructions(void);
static inline uintptr_t stack_pointer(void);

#if defined __riscv
#include "riscv.h"
#elif defined __aarch64__
#include "aarch64.h"
#else
#include "cortex_m.h"
#endif

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT_EXTENDED = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026 };
enum { SUCCESS, TRANSFER_FAILED = 70, TRAPPED };
#define PAINT 0x5CA7C4ED

__attribute__((aligned(64))) uint32_t stack[STACK_BYTES / 4];
__attribute__((aligned(64))) static uint8_t memory[MEMORY_BYTES];
static struct {
    uint64_t status, instructions, stack_bytes;
    struct {
        uint64_t calls, instructions;
    } kernels[KERNELS + 1];
} report;

static void stop(uintptr_t status) {
    const uintptr_t arguments[] = {APPLICATION_EXIT, status};
    for (;;) semihost(SYS_EXIT_EXTENDED, arguments);
}

void trapped(void) { stop(TRAPPED); }

static void transfer(uintptr_t operation, const char *name, void *data, uintptr_t size) {
    uintptr_t length = 0;
    while (name[length]) length++;
    uintptr_t mode = operation == SYS_READ ? READ_BINARY : WRITE_BINARY;
    const uintptr_t opening[] = {(uintptr_t)name, mode, length};
    const uintptr_t moving[] = {semihost(SYS_OPEN, opening), (uintptr_t)data, size};
    if (semihost(operation, moving) != 0) stop(TRANSFER_FAILED);
}

/* A profiled model calls this before each kernel, and with -1 after it. */
void sv_mark(void *context, int kernel) {
    static int current;
    static uint64_t since;
    (void)context;
    if (kernel < 0) {
        uint64_t now = instructions();
        report.kernels[current].instructions += now - since;
        return;
    }
    report.kernels[current = kernel].calls++;
    since = instructions();
}

int main(void) {
    transfer(SYS_READ, "memory.bin", memory, sizeof memory);
    volatile uint32_t *top = (uint32_t *)stack_pointer(), *word;
    for (word = stack; word < top; word++) *word = PAINT;

    uint64_t start = instructions();
    int status = model_run(ARGUMENTS);
    report.instructions = instructions() - start;

    for (word = stack; word < top && *word == PAINT;) word++;
    report.stack_bytes = (top - word) * sizeof *word;
    report.status = status;
    transfer(SYS_WRITE, "memory.bin", memory, sizeof memory);
    transfer(SYS_WRITE, "report.bin", &report, sizeof report);
    stop(SUCCESS);
}
