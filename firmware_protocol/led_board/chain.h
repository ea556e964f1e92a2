// Sends a pattern to the LED chain. `sendPattern` returns once the LEDs have latched it.
#pragma once

#include <Arduino.h>

#include "config.h"

// One bit per LED and a common colour: 400 RGB pixels would use 1200 of an Uno's 2048 bytes.
struct Pattern {
  uint8_t bits[(LED_COUNT + 7) / 8];
  uint8_t red, green, blue;

  bool contains(uint16_t led) const { return bits[led / 8] & (1 << led % 8); }
  void add(uint16_t led) { bits[led / 8] |= 1 << led % 8; }
};

#if LED_TYPE == APA102

#include <SPI.h>

inline void initialiseChain() { SPI.begin(); }

inline void sendPattern(const Pattern &pattern) {
  SPI.beginTransaction(SPISettings(SPI_HZ, MSBFIRST, SPI_MODE0));
  for (uint8_t i = 0; i < 4; i++) SPI.transfer(0);
  for (uint16_t led = 0; led < LED_COUNT; led++) {
    const bool on = pattern.contains(led);
    SPI.transfer(0xFF);  // 5-bit global brightness of 31: lower values add PWM at 440 Hz
    SPI.transfer(on ? pattern.blue : 0);
    SPI.transfer(on ? pattern.green : 0);
    SPI.transfer(on ? pattern.red : 0);
  }
  // An SK9822 latches on 32 zero bits, and the data needs half a clock per LED to reach the end.
  for (uint16_t i = 0; i < 4 + (LED_COUNT + 15) / 16; i++) SPI.transfer(0);
  SPI.endTransaction();
}

#elif LED_TYPE == WS2812

#if !defined(__AVR__) || F_CPU != 16000000L
#error "The WS2812 timing is for a 16 MHz AVR, such as an Uno, Nano or Mega."
#endif

const uint16_t LATCH_US = 300;  // newer parts need 280

// 20 cycles per bit, of which the line is high for 5 (a zero) or 11 (a one).
static inline __attribute__((always_inline)) void sendByte(volatile uint8_t *port, uint8_t high,
                                                           uint8_t low, uint8_t value) {
  uint8_t remaining = 8;
  asm volatile(
      "1: st %a[port], %[high] \n"
      "   rjmp .+0             \n"
      "   sbrs %[value], 7     \n"
      "   st %a[port], %[low]  \n"
      "   lsl %[value]         \n"
      "   rjmp .+0             \n"
      "   rjmp .+0             \n"
      "   st %a[port], %[low]  \n"
      "   rjmp .+0             \n"
      "   rjmp .+0             \n"
      "   dec %[remaining]     \n"
      "   brne 1b              \n"
      : [value] "+&r"(value), [remaining] "+&r"(remaining)
      : [port] "e"(port), [high] "r"(high), [low] "r"(low)
      : "memory");
}

inline void initialiseChain() {
  pinMode(WS2812_PIN, OUTPUT);
  delayMicroseconds(LATCH_US);
}

inline void sendPattern(const Pattern &pattern) {
  volatile uint8_t *port = portOutputRegister(digitalPinToPort(WS2812_PIN));
  const uint8_t pin = digitalPinToBitMask(WS2812_PIN);
  const uint8_t *bits = pattern.bits;
  uint8_t bit = 1;  // a running mask, since a pause of some microseconds would latch early

  noInterrupts();  // serial bytes are lost meanwhile, so the host must wait for the reply
  const uint8_t high = *port | pin, low = *port & ~pin;
  for (uint16_t led = 0; led < LED_COUNT; led++) {
    const bool on = *bits & bit;
    sendByte(port, high, low, on ? pattern.green : 0);
    sendByte(port, high, low, on ? pattern.red : 0);
    sendByte(port, high, low, on ? pattern.blue : 0);
    bit <<= 1;
    if (!bit) {
      bit = 1;
      bits++;
    }
  }
  interrupts();
  delayMicroseconds(LATCH_US);
}

#else
#error "LED_TYPE must be APA102 or WS2812."
#endif
