// The board's configuration.
#pragma once

#define APA102 1  // also SK9822: data on MOSI, clock on SCK
#define WS2812 2  // also SK6812 without a white channel: data on WS2812_PIN

#ifndef LED_TYPE
#define LED_TYPE APA102
#endif

const uint16_t LED_COUNT = 400;          // rows x columns
const uint32_t CHANNEL_MA = 20;          // one colour of one LED at full brightness
const uint32_t CURRENT_LIMIT_MA = 1000;  // for lit LEDs; excludes the quiescent current
const uint32_t WATCHDOG_MS = 5000;       // LEDs off after this long without a command

const uint8_t WS2812_PIN = 6;
const uint8_t TRIGGER_PIN = 2;
const uint16_t TRIGGER_US = 100;

const uint32_t BAUD = 115200;
const uint32_t SPI_HZ = 2000000;  // long APA102 chains fail at higher rates
