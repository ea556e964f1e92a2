// fpmscope's reference firmware for an LED board. ../README.md specifies the protocol.
// Configure the board in config.h.

#include "chain.h"

#ifdef __AVR__
#include <avr/sleep.h>
#endif

// The error reply, or null on success. A rejected command changes no state.
typedef const __FlashStringHelper *Error;
#define ARGUMENT_COUNT F("ERROR[2]: Wrong number of arguments.")
#define BAD_ARGUMENT F("ERROR[8]: Invalid argument.")
#define OUT_OF_RANGE F("ERROR[10]: Argument out of range.")
#define UNKNOWN_COMMAND F("ERROR[16]: Unknown command.")
#define LINE_TOO_LONG F("ERROR[18]: Line too long.")
#define OVER_CURRENT F("ERROR[100]: Over the current limit.")

const uint8_t MAX_LINE_LENGTH = 127;

char line[MAX_LINE_LENGTH + 1];
uint8_t lineLength = 0;  // saturates at MAX_LINE_LENGTH + 1
const char *argument;  // the next argument to read
uint32_t lastCommandMs = 0;

Pattern litPattern;
uint16_t litCount = 0;
uint16_t litIndexSum = 0;  // of the chain indices, modulo 65536
uint8_t colour[3] = {0, 255, 0};
uint8_t brightness = 255;
bool autoClear = true;

const char *readArgument() {
  const char *text = argument;
  argument += strlen(argument) + 1;
  return text;
}

Error parseInteger(uint16_t maxValue, uint16_t &number) {
  const char *text = readArgument();
  if (!*text) return BAD_ARGUMENT;
  uint32_t value = 0;
  for (; *text; text++) {
    if (*text < '0' || *text > '9') return BAD_ARGUMENT;
    if (value <= maxValue) value = value * 10 + (*text - '0');
  }
  if (value > maxValue) return OUT_OF_RANGE;
  number = value;
  return nullptr;
}

void printField(uint32_t value) {
  Serial.print('.');
  Serial.print(value);
}

Error printStatus() {
  Serial.print(F("LIT"));
  printField(litCount);
  printField(litIndexSum);
  printField(litPattern.red);
  printField(litPattern.green);
  printField(litPattern.blue);
  Serial.print('\n');
  return nullptr;
}

Error drawPattern(Pattern pattern) {
  pattern.red = uint16_t(colour[0]) * brightness / 255;
  pattern.green = uint16_t(colour[1]) * brightness / 255;
  pattern.blue = uint16_t(colour[2]) * brightness / 255;
  uint16_t count = 0, sum = 0;
  for (uint16_t led = 0; led < LED_COUNT; led++) {
    if (pattern.contains(led)) {
      count++;
      sum += led;
    }
  }
  const uint32_t levelSum = uint32_t(count) * (pattern.red + pattern.green + pattern.blue);
  if (levelSum * CHANNEL_MA > CURRENT_LIMIT_MA * 255) return OVER_CURRENT;
  litPattern = levelSum ? pattern : Pattern();
  litCount = levelSum ? count : 0;
  litIndexSum = levelSum ? sum : 0;
  sendPattern(litPattern);
  return nullptr;
}

Error drawWithStatus(const Pattern &pattern) {
  const Error error = drawPattern(pattern);
  return error ? error : printStatus();
}

Error drawLeds(uint8_t count) {
  Pattern pattern = autoClear ? Pattern() : litPattern;
  while (count--) {
    uint16_t led;
    if (Error error = parseInteger(LED_COUNT - 1, led)) return error;
    pattern.add(led);
  }
  return drawWithStatus(pattern);
}

Error drawAllLeds() {
  Pattern pattern = Pattern();
  for (uint16_t led = 0; led < LED_COUNT; led++) pattern.add(led);
  return drawWithStatus(pattern);
}

Error setColour(uint8_t count) {
  uint16_t channels[3];
  if (count == 1) {
    const char *name = readArgument();
    const bool white = !strcmp(name, "white");
    channels[0] = white || !strcmp(name, "red");
    channels[1] = white || !strcmp(name, "green");
    channels[2] = white || !strcmp(name, "blue");
  } else {
    for (uint8_t i = 0; i < 3; i++) {
      if (Error error = parseInteger(255, channels[i])) return error;
    }
  }
  const uint16_t maxChannel = max(channels[0], max(channels[1], channels[2]));
  if (!maxChannel) return BAD_ARGUMENT;
  Serial.print(F("CO"));
  for (uint8_t i = 0; i < 3; i++) {
    colour[i] = channels[i] * 255 / maxChannel;
    printField(colour[i]);
  }
  Serial.print('\n');
  return nullptr;
}

Error setBrightness() {
  uint16_t level;
  if (Error error = parseInteger(255, level)) return error;
  brightness = level;
  Serial.print(F("SB"));
  printField(brightness);
  Serial.print('\n');
  return nullptr;
}

Error setAutoClear() {
  uint16_t flag;
  if (Error error = parseInteger(1, flag)) return error;
  autoClear = flag;
  Serial.print(autoClear ? F("AC.1\n") : F("AC.0\n"));
  return nullptr;
}

Error pulseTrigger() {
  uint16_t output;
  if (Error error = parseInteger(0, output)) return error;
  digitalWrite(TRIGGER_PIN, HIGH);
  delayMicroseconds(TRIGGER_US);
  digitalWrite(TRIGGER_PIN, LOW);
  return nullptr;
}

Error printVersion() {
  Serial.print(F("1.0\n"));
  return nullptr;
}

Error printProperties() {
  Serial.print(F("{\"fpmscope_protocol\":1,\"led_count\":"));
  Serial.print(LED_COUNT);
  Serial.print(F(",\"channel_ma\":"));
  Serial.print(CHANNEL_MA);
  Serial.print(F(",\"current_limit_ma\":"));
  Serial.print(CURRENT_LIMIT_MA);
  Serial.print(F(",\"watchdog_ms\":"));
  Serial.print(WATCHDOG_MS);
  Serial.print(F("}\n"));
  return nullptr;
}

bool isCommand(const char *name) { return !strcmp(line, name); }

Error executeCommand() {
  if (lineLength > MAX_LINE_LENGTH) return LINE_TOO_LONG;
  line[lineLength] = '\0';
  uint8_t count = 0;
  for (uint8_t i = 0; i < lineLength; i++) {
    if (line[i] == '.') {
      line[i] = '\0';
      count++;
    }
  }
  argument = line + strlen(line) + 1;

  if (isCommand("l")) return count ? drawLeds(count) : ARGUMENT_COUNT;
  if (isCommand("x")) return count == 0 ? drawWithStatus(Pattern()) : ARGUMENT_COUNT;
  if (isCommand("ff")) return count == 0 ? drawAllLeds() : ARGUMENT_COUNT;
  if (isCommand("lit")) return count == 0 ? printStatus() : ARGUMENT_COUNT;
  if (isCommand("sc")) return count == 1 || count == 3 ? setColour(count) : ARGUMENT_COUNT;
  if (isCommand("sb")) return count == 1 ? setBrightness() : ARGUMENT_COUNT;
  if (isCommand("ac")) return count == 1 ? setAutoClear() : ARGUMENT_COUNT;
  if (isCommand("tr")) return count == 1 ? pulseTrigger() : ARGUMENT_COUNT;
  if (isCommand("machine")) return count == 0 ? nullptr : ARGUMENT_COUNT;
  if (isCommand("version")) return count == 0 ? printVersion() : ARGUMENT_COUNT;
  if (isCommand("pprops")) return count == 0 ? printProperties() : ARGUMENT_COUNT;
  return UNKNOWN_COMMAND;
}

void receiveCharacter(char character) {
  if (character != '\n' && character != '\r') {
    if (lineLength <= MAX_LINE_LENGTH) line[lineLength++] = character ? character : '?';
    return;
  }
  if (!lineLength) return;
  if (Error error = executeCommand()) {
    Serial.print(error);
    Serial.print('\n');
  } else {
    Serial.print(F("-==-\n"));
    lastCommandMs = millis();  // only an accepted command resets the watchdog
  }
  lineLength = 0;
}

void setup() {
  pinMode(TRIGGER_PIN, OUTPUT);
  initialiseChain();
  drawPattern(Pattern());  // the LEDs retain their state across a controller reset
  Serial.begin(BAUD);
  Serial.print(F("READY fpmscope\n-==-\n"));
}

void loop() {
  if (litCount && millis() - lastCommandMs > WATCHDOG_MS) drawPattern(Pattern());
  if (Serial.available()) {
    receiveCharacter(Serial.read());
  } else {
#ifdef __AVR__
    set_sleep_mode(SLEEP_MODE_IDLE);  // a UART or timer interrupt ends the sleep
    sleep_mode();
#endif
  }
}
