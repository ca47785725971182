/* A BSFG device for firmware in C. It keeps facts in flash until its gateway has committed them,
 * and receives the facts addressed to it.
 *
 * It uses no heap, no globals and no I/O but the board's flash. Calls on one node must not overlap,
 * though any task may make them; give that task 24 KiB of stack. No pointer may be NULL unless its
 * comment allows it. examples/valve.c is a whole program. */
#ifndef BSFG_H
#define BSFG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a node needs for itself. Whatever it is given beyond that is its index of duplicates: two
 * bytes for each fact that a layout holds, or on SPI NOR five for each of the latest facts. */
#define BSFG_MEMORY_BYTES 12288
/* The most bytes in a fact, as encoded. */
#define BSFG_FACT_BYTES_MAX 1024

typedef int32_t bsfg_result;
enum {
    BSFG_OK = 0,
    BSFG_DUPLICATE = 1, /* The fact was in flash already, which is as good as BSFG_OK. */

    BSFG_INVALID_FACT = -1, /* A field is missing or not UTF-8, or the object is not JSON. */
    BSFG_TOO_LARGE = -2,
    BSFG_CONFLICTING_DUPLICATE = -3, /* Another fact has this message_id. */
    BSFG_STREAM_FULL = -4,           /* Try again once the gateway has taken some facts. */
    BSFG_STORAGE_FAILED = -5,        /* It is safe to try again. */
    BSFG_INVALID_OFFSET = -6,

    BSFG_TOO_LITTLE_MEMORY = -7,
    BSFG_BAD_PROVISIONING = -8, /* The block is blank, damaged or from a later version. */
    BSFG_BAD_LAYOUT = -9,       /* The layout does not suit the flash. */
    BSFG_NO_RANDOMNESS = -10,
    BSFG_OTHER_DEVICE = -11, /* The flash was used under another name, */
    BSFG_OTHER_LAYOUT = -12  /* or under another layout. */
};

typedef struct bsfg_node bsfg_node;

/* Each function gets `context`, and returns false if it has failed. */
typedef struct {
    void *context;
    /* A clock that never goes back, and runs on through an erase. */
    uint64_t (*now_ms)(void *context);
    /* Fills 32 bytes that are fit for a cryptographic key. */
    bool (*random)(void *context, uint8_t *bytes);
    /* Any bytes of the flash. Where ECC finds a unit beyond repair, give zeros for it and succeed. */
    bool (*read)(void *context, uint32_t offset, uint8_t *bytes, size_t len);
    /* Whole write units, which are durable once it returns. No unit is programmed twice. */
    bool (*program)(void *context, uint32_t offset, const uint8_t *bytes, size_t len);
    /* One sector of the layout, which then reads as 0xff. */
    bool (*erase)(void *context, uint32_t offset, uint32_t len);
    uint32_t flash_bytes;
    uint32_t write_unit;   /* 1, 2, 4, 8, 16 or 32 bytes */
    uint32_t rated_cycles; /* How many erases a sector is made for; 0 if that is not known. */
    /* For the gateway's status. Either may be NULL, and both must outlive the node. */
    const char *version;
    const char *reset_cause;
} bsfg_board;

/* At least two sectors of at least 4 KiB, each one or more of the flash's own. */
typedef struct {
    uint32_t offset, sector_bytes, sectors;
} bsfg_region;

typedef struct {
    bsfg_region outbox, inbox, table;
} bsfg_layout;

/* A fact to append, in UTF-8. The first four fields are required; leave the others 0 or NULL. */
typedef struct {
    const char *message_id, *subject, *predicate, *object_json;
    const char *to_zone, *correlation_id, *causation_id;
    uint64_t produced_at_unix_ms, valid_for_ms;
} bsfg_draft;

/* UTF-8 with no terminator. A field that is absent has no length. */
typedef struct {
    const char *bytes;
    size_t len;
} bsfg_text;

/* A fact in the inbox, or a gap in place of some. It lasts only as long as the call that shows it. */
typedef struct {
    uint64_t offset; /* What to confirm once it is dealt with. */
    /* For a gap, why the offsets from `gap_first` are missing: trimmed, damaged or expired. */
    bsfg_text gap_reason;
    uint64_t gap_first;
    bsfg_text message_id, from_zone, subject, predicate, object_json, correlation_id;
    uint64_t produced_at_unix_ms; /* 0 if it has none. */
    bool is_redelivered;          /* It has been delivered before. */
} bsfg_item;

typedef struct {
    uint64_t waiting; /* Facts that the gateway is not known to have taken. */
    uint64_t unread;  /* Facts in the inbox that are not yet confirmed. */
    bool is_linked;
} bsfg_status;

/* Yours to define. The library calls it on a bug of its own; reset the board, which loses nothing. */
void bsfg_panic(void);

/* Recovers whatever the flash holds, and sets `*node`. `memory` and `block`, which is the file from
 * `bsfg device add --out`, must outlive the node. With a NULL `layout` the flash is SPI NOR of at
 * least 1 MiB, and all of it is the node's. */
bsfg_result bsfg_mount(bsfg_node **node, void *memory, size_t memory_bytes, const bsfg_board *board,
                       const bsfg_layout *layout, const uint8_t *block, size_t block_bytes);

/* Takes bytes from the gateway, and says how many. It takes none while it has output. */
size_t bsfg_receive(bsfg_node *node, const uint8_t *bytes, size_t len);

/* Does what has become due, points `*bytes` at what waits to go to the gateway, and says how much
 * that is. Those bytes stay as they are until they are consumed, so DMA may send them. */
size_t bsfg_output(bsfg_node *node, const uint8_t **bytes);

/* Notes that the first `len` bytes of the output have gone. */
void bsfg_consume(bsfg_node *node, size_t len);

/* The value of `now_ms` by which to call bsfg_output again. Any other call may bring it nearer.
 * It is 0 while output waits, so wait for the port then. */
uint64_t bsfg_deadline_ms(const bsfg_node *node);

/* Erases a sector that will soon be needed, if there is one, so that an append need not. Call it
 * when a stall costs least, until it returns false. */
bool bsfg_maintain(bsfg_node *node);

/* With BSFG_OK or BSFG_DUPLICATE, the fact survives a power cut. */
bsfg_result bsfg_append(bsfg_node *node, const bsfg_draft *draft);

/* Shows `visit` up to `limit` items after the last one confirmed. `visit` must not use the node.
 * After a restart, a fact that can expire and those behind it wait until the gateway is reached. */
bsfg_result bsfg_fetch(bsfg_node *node, size_t limit,
                       void (*visit)(void *context, const bsfg_item *item), void *context);

/* Durably notes that the inbox is dealt with through `offset`. */
bsfg_result bsfg_confirm(bsfg_node *node, uint64_t offset);

void bsfg_get_status(const bsfg_node *node, bsfg_status *status);

#ifdef __cplusplus
}
#endif

#endif
