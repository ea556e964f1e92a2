// Runs compiled firmware in libsimavr, step by step, and logs what leaves its pins. See simavr.py.
#include <stdint.h>
#include <stdlib.h>

#include <avr_extint.h>
#include <avr_ioport.h>
#include <avr_spi.h>
#include <avr_uart.h>
#include <sim_avr.h>
#include <sim_elf.h>

enum { UART, SPI, DATA_PIN, TRIGGER_PIN };
enum { HZ = 16000000, SPDR = 0x4E, MOST_EVENTS = 1 << 21 };

typedef struct {
    uint64_t cycle;
    uint32_t source, value;
} Event;

typedef struct {
    struct Chip *chip;
    uint32_t source;
} Probe;

typedef struct Chip {
    avr_t *avr;
    Probe probes[4];
    int uart_full;
    uint64_t last_event;
    int count;
    Event events[MOST_EVENTS];
} Chip;

static void record(avr_irq_t *irq, uint32_t value, void *param) {
    Probe *probe = param;
    Chip *chip = probe->chip;
    chip->last_event = chip->avr->cycle;
    if (chip->count < MOST_EVENTS)
        chip->events[chip->count++] = (Event){chip->avr->cycle, probe->source, value & 0xFF};
}

static void probe(Chip *chip, uint32_t source, uint32_t peripheral, int index) {
    chip->probes[source] = (Probe){chip, source};
    avr_irq_t *irq = avr_io_getirq(chip->avr, peripheral, index);
    avr_irq_register_notify(irq, record, &chip->probes[source]);
}

static void uart_ready(avr_irq_t *irq, uint32_t value, void *chip) { ((Chip *)chip)->uart_full = 0; }
static void uart_full(avr_irq_t *irq, uint32_t value, void *chip) { ((Chip *)chip)->uart_full = 1; }
static void never_nap(avr_t *avr, avr_cycle_count_t cycles) {}
static void never_log(avr_t *avr, const int level, const char *format, va_list arguments) {}

// simavr gives an SPI byte 100 us whatever the clock. Spare the host the firmware's busy wait.
static void skip_spi_wait(avr_t *avr, avr_io_addr_t address, uint8_t value, void *param) {
    avr->cycle += 1580;
}

Chip *chip_open(const char *elf, const char *mcu, char data_port, int data_bit, char trigger_port,
                int trigger_bit) {
    avr_global_logger_set(never_log);
    elf_firmware_t firmware = {0};
    if (elf_read_firmware(elf, &firmware)) return NULL;
    Chip *chip = calloc(1, sizeof(Chip));
    avr_t *avr = chip->avr = avr_make_mcu_by_name(mcu);
    avr_init(avr);
    firmware.frequency = HZ;
    avr_load_firmware(avr, &firmware);
    avr->sleep = never_nap;
    // A low interrupt pin, such as the trigger output, would be polled on every cycle.
    for (int pin = 0; pin < EXTINT_COUNT; pin++) avr_extint_set_strict_lvl_trig(avr, pin, 0);
    uint32_t flags = 0, uart = AVR_IOCTL_UART_GETIRQ('0');
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_register_notify(avr_io_getirq(avr, uart, UART_IRQ_OUT_XON), uart_ready, chip);
    avr_irq_register_notify(avr_io_getirq(avr, uart, UART_IRQ_OUT_XOFF), uart_full, chip);
    avr_register_io_write(avr, SPDR, skip_spi_wait, NULL);
    probe(chip, UART, uart, UART_IRQ_OUTPUT);
    probe(chip, SPI, AVR_IOCTL_SPI_GETIRQ(0), SPI_IRQ_OUTPUT);
    probe(chip, DATA_PIN, AVR_IOCTL_IOPORT_GETIRQ(data_port), data_bit);
    probe(chip, TRIGGER_PIN, AVR_IOCTL_IOPORT_GETIRQ(trigger_port), trigger_bit);
    return chip;
}

// Sends `data`, then runs for at least `ms` and until the chip has been quiet for a while.
// Returns the number of events, or -1 if the firmware crashed or hangs.
int chip_run(Chip *chip, const uint8_t *data, int size, int ms) {
    avr_t *avr = chip->avr;
    avr_irq_t *input = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT);
    const uint64_t byte_cycles = HZ / 11520 * 2, earliest = avr->cycle + (uint64_t)ms * (HZ / 1000);
    const uint64_t latest = earliest + 20 * HZ;
    uint64_t next_byte = avr->cycle;
    chip->count = 0;
    chip->last_event = avr->cycle;
    while (size || avr->cycle < earliest || avr->state != cpu_Sleeping ||
           avr->cycle < chip->last_event + HZ / 50) {
        if (size && !chip->uart_full && avr->cycle >= next_byte) {
            avr_raise_irq(input, *data++);
            size--;
            chip->last_event = avr->cycle;
            next_byte = avr->cycle + byte_cycles;
        }
        if (avr_run(avr) >= cpu_Done || avr->cycle > latest) return -1;
    }
    return chip->count;
}

const Event *chip_events(Chip *chip) { return chip->events; }

void chip_close(Chip *chip) {
    avr_terminate(chip->avr);
    free(chip);
}
