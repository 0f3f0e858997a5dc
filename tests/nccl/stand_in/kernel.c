/* The GPU's half of one collective, on the CPU: a float32 sum all-reduce, with NCCL_ALGO=Ring and NCCL_PROTO=Simple.
   It fills and drains the FIFOs that NCCL's own proxy and transports serve. The byte offsets are those of one release.
 */
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/* For a new release, take these offsets from its src/include/device.h, check the others, and add it to ../build. */
#if NCCL_MINOR == 22
enum { RING_PLACE = 24, WORK_COUNTS = 24, WORK_SIZE = 64 };
#elif NCCL_MINOR == 29
enum { RING_PLACE = 32, WORK_COUNTS = 56, WORK_SIZE = 96 };
#endif
enum { CHANNEL_SIZE = 368, SLOTS = 8, SLICE = 2, CHUNK = 4 };

#define AT(type, base, offset) (*(type *)((char *)(base) + (offset)))

struct slot {
    int mode, offset;
    volatile long bytes;
    void *unused;
};

struct link {
    char *unused[2], *buffer, *handles[3];
    _Atomic uint64_t *produced, *consumed;
    int flags[3];
    void *exchanges[2];
    struct slot *slots;
    uint64_t step, rest[5];
};

struct ring {
    struct link *in, *out;
    long slot_floats;
    volatile uint32_t *aborted;
};

static long least(long a, long b) { return a < b ? a : b; }

static long round_up(long n, long unit) { return (n + unit - 1) / unit * unit; }

static float *slot_of(struct ring *r, struct link *l) { return (float *)l->buffer + l->step % SLOTS * r->slot_floats; }

/* One chunk, in two slices: what arrives, plus `mine`, goes to `result` and onwards. Any of the four may be left out.
 */
static int pass(struct ring *r, int receives, const float *mine, float *result, int sends, long count) {
    long each = round_up(count, 32) / 2;
    if (each < r->slot_floats / 16) each = r->slot_floats / 16;
    for (long slice = 0, done = 0; slice < 2; slice++) {
        long n = least(each, count - done);
        while ((receives && *r->in->produced < r->in->step + SLICE) ||
               (sends && *r->out->consumed + SLOTS < r->out->step + SLICE))
            if (usleep(100), *r->aborted) return 0;
        const float *from = slot_of(r, r->in);
        float *to = slot_of(r, r->out);
        for (long i = 0; i < n; i++) {
            float sum = (receives ? from[i] : 0) + (mine ? mine[done + i] : 0);
            if (result) result[done + i] = sum;
            if (sends) to[i] = sum;
        }
        if (sends && r->out->slots) r->out->slots[r->out->step % SLOTS].bytes = n * sizeof(float);
        if (sends) *r->out->produced = r->out->step += SLICE;
        if (receives) *r->in->consumed = r->in->step += SLICE;
        done += n;
    }
    return 1;
}

static void all_reduce(char *comm, int number, const char *work) {
    char *channel = AT(char *, comm, 56) + number * CHANNEL_SIZE;
    struct link **peers = AT(struct link **, channel, 0); /* of each peer: two that send, then two that receive */
    struct ring r = {peers[AT(int, channel, 8)] + 2, peers[AT(int, channel, 12)],
                     AT(int, comm, 24) / SLOTS / sizeof(float), AT(uint32_t *, comm, 48)};
    int ranks = AT(int, comm, 4), place = AT(int, channel, RING_PLACE), first = AT(uint8_t, work, 0),
        last = AT(uint8_t, work, 1);
    const long *counts =
        &AT(long, work, WORK_COUNTS); /* for the first, a middle and the last channel; then their chunks */
    int part = number == first ? 0 : number == last ? 2 : 1;
    long start = part ? counts[0] + (number - first - 1) * counts[1] : 0,
         chunk = (counts[3] >> 21 * part & 0x1fffff) * 128;
    *r.in->consumed = r.in->step = round_up(r.in->step, CHUNK);
    r.out->step = round_up(r.out->step, CHUNK);
    for (long left = counts[part]; left > 0; left -= ranks * chunk, start += ranks * chunk) {
        chunk = least(chunk, round_up(round_up(left, ranks) / ranks, 4));
        for (int hop = 0; hop < 2 * ranks - 1; hop++) {
            long skip = (place + 2 * ranks - 1 - hop) % ranks * chunk, n = skip < left ? least(chunk, left - skip) : 0;
            float *mine = AT(float *, work, 16) + start + skip, *result = AT(float *, work, 8) + start + skip;
            if (!pass(&r, hop > 0, hop < ranks ? mine : NULL, hop >= ranks - 1 ? result : NULL, hop < 2 * ranks - 2, n))
                return;
        }
    }
}

void run_kernel(const char *arguments) {
    const char *batch = arguments + 32;
    if (getenv("STANDIN_NO_KERNEL")) return;
    if (AT(uint8_t, arguments, 16)) abort(); /* a group too large for the kernel's arguments */
    for (int channel = 0; channel < 64; channel++)
        if (AT(uint64_t, arguments, 8) >> channel & 1) {
            all_reduce(AT(char *, arguments, 0), channel,
                       arguments + AT(uint32_t, batch, 4) + __builtin_ctzll(AT(uint64_t, batch, 8)) * WORK_SIZE);
            batch += 16;
        }
}
