/* Stands in for NVIDIA's library: an old card, one that is lost, and a new one. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct { const char *uuid, *name; int major, minor; unsigned long long megabytes; } Card;
typedef struct { unsigned long long total, free, used; } Memory;
enum { SUCCESS = 0, UNINITIALIZED = 1, GPU_IS_LOST = 15 };

static Card cards[] = {
    {"GPU-aaaaaaaa-1111-2222-3333-444444444444", "Old", 6, 1, 8192},
    {0},
    {"GPU-cccccccc-1111-2222-3333-444444444444", "New", 9, 0, 81920},
};
static int is_ready;

int nvmlInit_v2(void) {
    const char *gate = getenv("FAKE_NVML_WAITS_FOR");
    while (gate && access(gate, F_OK)) usleep(20000);
    if (getenv("FAKE_NVML_CRASHES")) _exit(139);
    is_ready = 1;
    return SUCCESS;
}
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return is_ready ? SUCCESS : UNINITIALIZED; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12040; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    *card = &cards[index];
    return cards[index].uuid ? SUCCESS : GPU_IS_LOST;
}
int nvmlDeviceGetUUID(Card *card, char *text, unsigned size) { snprintf(text, size, "%s", card->uuid); return SUCCESS; }
int nvmlDeviceGetName(Card *card, char *text, unsigned size) { snprintf(text, size, "%s", card->name); return SUCCESS; }
int nvmlDeviceGetMemoryInfo(Card *card, Memory *memory) {
    *memory = (Memory){card->megabytes << 20, 1, 2};
    return SUCCESS;
}
int nvmlDeviceGetCudaComputeCapability(Card *card, int *major, int *minor) {
    *major = card->major;
    *minor = card->minor;
    return SUCCESS;
}
