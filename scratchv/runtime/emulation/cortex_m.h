/* The MPS2 board with a Cortex-M4. */
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define TIMER ((volatile uint32_t *)0x40000000)
enum { TIMER_CONTROL, TIMER_VALUE, TIMER_RELOAD };
/* The timer counts down at 25 MHz, and `-icount shift=0` runs an instruction a nanosecond. */
#define INSTRUCTIONS_PER_TICK 40

int main(void);
void trapped(void);
extern char stack_end[];

void _start(void) {
    COPROCESSOR_ACCESS |= 0xF << 20;
    __asm__ volatile("dsb\n isb");
    TIMER[TIMER_RELOAD] = TIMER[TIMER_VALUE] = UINT32_MAX;
    TIMER[TIMER_CONTROL] = 1;
    main();
}

/* The stack, then the handlers of reset, NMI and hard fault. */
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {
    stack_end, _start, trapped, trapped};

static uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t result __asm__("r0") = operation;
    register const void *block __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(result) : "r"(block) : "memory");
    return result;
}

static inline uint64_t instructions(void) {
    return (uint64_t)~TIMER[TIMER_VALUE] * INSTRUCTIONS_PER_TICK;
}

static inline uintptr_t stack_pointer(void) {
    uintptr_t address;
    __asm__ volatile("mov %0, sp" : "=r"(address));
    return address;
}
