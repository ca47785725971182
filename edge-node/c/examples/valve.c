/* A valve controller on Linux, with a file for its flash and a TCP connection for its serial line.
 * It appends some readings, and answers each command with a fact that says what it did.
 *
 *     valve BLOCK FLASH ADDRESS PORT READINGS
 *
 * On a microcontroller the five functions of the board change, and the loop stays as it is. */
#define _DEFAULT_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "bsfg.h"

#define FLASH_BYTES (1024 * 1024)

static int flash;

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "valve: cannot %s\n", what);
        exit(1);
    }
}

void bsfg_panic(void) { abort(); }

static uint64_t now_ms(void *context) {
    (void)context;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static bool random_bytes(void *context, uint8_t *bytes) {
    (void)context;
    return getentropy(bytes, 32) == 0;
}

static bool flash_read(void *context, uint32_t offset, uint8_t *bytes, size_t len) {
    (void)context;
    return pread(flash, bytes, len, offset) == (ssize_t)len;
}

static bool flash_program(void *context, uint32_t offset, const uint8_t *bytes, size_t len) {
    (void)context;
    return pwrite(flash, bytes, len, offset) == (ssize_t)len && fdatasync(flash) == 0;
}

static bool flash_erase(void *context, uint32_t offset, uint32_t len) {
    static uint8_t blank[32 * 1024];
    memset(blank, 0xff, sizeof blank);
    return len <= sizeof blank && flash_program(context, offset, blank, len);
}

static bsfg_node *mount(const char *block_path, const char *flash_path) {
    static uint8_t block[512], memory[BSFG_MEMORY_BYTES + 2048];
    ssize_t block_bytes = read(open(block_path, O_RDONLY), block, sizeof block);
    require(block_bytes > 0, "read the provisioning block");
    flash = open(flash_path, O_RDWR | O_CREAT, 0600);
    require(ftruncate(flash, FLASH_BYTES) == 0, "open the flash");

    const bsfg_board board = {
        .now_ms = now_ms,
        .random = random_bytes,
        .read = flash_read,
        .program = flash_program,
        .erase = flash_erase,
        .flash_bytes = FLASH_BYTES,
        .write_unit = 8,
        .rated_cycles = 100000,
        .version = "valve 1.0",
        .reset_cause = "power-on",
    };
    bsfg_node *node;
    bsfg_result result =
        bsfg_mount(&node, memory, sizeof memory, &board, NULL, block, (size_t)block_bytes);
    require(result != BSFG_OTHER_DEVICE, "use another device's flash");
    require(result == BSFG_OK, "mount the flash");
    return node;
}

/* What is needed of a command, which itself lasts only while it is being shown. */
struct command {
    uint64_t offset;
    bool is_gap, is_redelivered;
    char id[513], from_zone[129];
};

static void copy_command(void *context, const bsfg_item *item) {
    struct command *command = context;
    command->offset = item->offset;
    command->is_gap = item->gap_reason.len > 0;
    command->is_redelivered = item->is_redelivered;
    memcpy(command->id, item->message_id.bytes, item->message_id.len);
    memcpy(command->from_zone, item->from_zone.bytes, item->from_zone.len);
}

/* The answer goes in before the command is confirmed. If the power fails between the two, the
 * command comes again, and its answer is a duplicate. */
static bool answer_a_command(bsfg_node *node) {
    struct command command = {0};
    if (bsfg_fetch(node, 1, copy_command, &command) != BSFG_OK || command.offset == 0) return false;
    if (!command.is_gap) {
        char id[32];
        snprintf(id, sizeof id, "answer-%" PRIu64, command.offset);
        const bsfg_draft answer = {
            .message_id = id,
            .subject = "valve:1",
            .predicate = command.is_redelivered ? "already_set" : "set",
            .object_json = "true",
            .to_zone = command.from_zone,
            .causation_id = command.id,
        };
        if (bsfg_append(node, &answer) < BSFG_OK) return false;
    }
    return bsfg_confirm(node, command.offset) == BSFG_OK;
}

static bool append_reading(bsfg_node *node, int number) {
    char id[32], object[32];
    snprintf(id, sizeof id, "reading-%d", number);
    snprintf(object, sizeof object, "{\"bar\":%d.5}", number % 10);
    const bsfg_draft draft = {
        .message_id = id, .subject = "valve:1", .predicate = "measured", .object_json = object};
    return bsfg_append(node, &draft) >= BSFG_OK;
}

static int listen_on(const char *host, const char *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)atoi(port))};
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), yes = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    require(inet_pton(AF_INET, host, &address.sin_addr) == 1 &&
                bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listener, 1) == 0,
            "listen");
    return listener;
}

int main(int argc, char **argv) {
    require(argc == 6, "run without BLOCK FLASH ADDRESS PORT READINGS");
    bsfg_node *node = mount(argv[1], argv[2]);
    int listener = listen_on(argv[3], argv[4]), line = -1;
    int readings = atoi(argv[5]), next_reading = 1;
    uint8_t input[1536];
    size_t input_len = 0;

    for (;;) {
        size_t taken = bsfg_receive(node, input, input_len);
        input_len -= taken;
        memmove(input, input + taken, input_len);

        /* With no gateway the bytes are lost, as on a loose wire. */
        const uint8_t *output;
        size_t output_len = bsfg_output(node, &output);
        ssize_t sent = send(line, output, output_len, MSG_NOSIGNAL);
        bsfg_consume(node, sent < 0 ? output_len : (size_t)sent);

        bool has_appended = next_reading <= readings && append_reading(node, next_reading);
        next_reading += has_appended;
        if (has_appended || answer_a_command(node) || bsfg_maintain(node) || input_len > 0) continue;

        uint64_t now = now_ms(NULL), deadline = bsfg_deadline_ms(node);
        struct pollfd awaited = {.fd = line < 0 ? listener : line, .events = POLLIN};
        if (poll(&awaited, 1, deadline > now ? (int)(deadline - now) : 0) <= 0) continue;
        if (line < 0) {
            line = accept(listener, NULL, NULL);
            continue;
        }
        ssize_t received = read(line, input, sizeof input);
        if (received > 0) {
            input_len = (size_t)received;
            continue;
        }
        close(line);
        line = -1;
        bsfg_status status;
        bsfg_get_status(node, &status);
        fprintf(stderr, "valve: the gateway has gone; %" PRIu64 " facts wait\n", status.waiting);
    }
}
