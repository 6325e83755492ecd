# make run                     builds the firmware for RISC-V, and runs it in QEMU
# make run TARGET=cortex-m4    the same for Arm
TARGET ?= rv32imc
SCRATCHV ?= scratchv
BUILD ?= build/$(TARGET)

ifeq ($(TARGET),rv32imc)
CROSS := riscv64-unknown-elf-
CPU := -march=rv32imc -mabi=ilp32
FLASH := 0x80000000
RAM := 0x80400000
QEMU := qemu-system-riscv32 -M virt -bios none
else ifeq ($(TARGET),cortex-m4)
CROSS := arm-none-eabi-
CPU := -mcpu=cortex-m4 -mthumb -mfloat-abi=soft
FLASH := 0x00000000
RAM := 0x20000000
QEMU := qemu-system-arm -M mps2-an386
else
$(error TARGET must be rv32imc or cortex-m4)
endif

# Picolibc supplies the start-up code, the linker script and printf. The model needs none of them.
LIBC := --specs=picolibc.specs --oslib=semihost --crt0=semihost
MEMORY := -Wl,--defsym=__flash=$(FLASH),--defsym=__flash_size=128K \
          -Wl,--defsym=__ram=$(RAM),--defsym=__ram_size=16K

.PHONY: run clean

$(BUILD)/firmware.elf: main.c $(BUILD)/stripes.o
	$(CROSS)gcc $(CPU) $(LIBC) $(MEMORY) -std=c11 -Os -Wall -I$(BUILD) $^ -o $@
	$(CROSS)size $@

# This writes stripes.h too.
$(BUILD)/stripes.o: stripes.dsl
	$(SCRATCHV) compile $< -o $(BUILD) --target $(TARGET) --name stripes --max-ram 8192

# What the firmware prints arrives on QEMU's standard error.
run: $(BUILD)/firmware.elf
	$(QEMU) -display none -monitor none -serial none -nic none -semihosting -kernel $< 2>&1

clean:
	rm -rf build
