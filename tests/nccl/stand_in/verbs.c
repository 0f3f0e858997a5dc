/* libibverbs.so.1 over a staged /sys/class/infiniband. NCCL can choose devices and connect, and no byte moves. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_get_device_list

#define NEW(type, ...)                                                                                                 \
    ({                                                                                                                 \
        type *made = malloc(sizeof *made);                                                                             \
        *made = (type){__VA_ARGS__};                                                                                   \
        made;                                                                                                          \
    })

/* Returns the first line of a sysfs file, or an empty string. `form` is a format for up to two numbers. */
static char *line(const char *folder, const char *form, int a, int b) {
    static __thread char text[256];
    char name[128], path[512];
    snprintf(name, sizeof name, form, a, b);
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *f = fopen(path, "r");
    if (!f || !fgets(text, sizeof text, f)) *text = 0;
    if (f) fclose(f);
    text[strcspn(text, "\n")] = 0;
    return text;
}

static int is_verbs(const struct dirent *e) { return !strncmp(e->d_name, "uverbs", 6); }

struct ibv_device **ibv_get_device_list(int *count) {
    struct dirent **found;
    int n = scandir("/sys/class/infiniband_verbs", &found, is_verbs, versionsort);
    struct ibv_device **list = calloc(n + 2, sizeof *list);
    *count = 0;
    for (int i = 0; i < n; i++) {
        struct ibv_device *d = list[(*count)++] = calloc(1, sizeof *d);
        strcpy(d->dev_name, found[i]->d_name);
        sprintf(d->dev_path, "/sys/class/infiniband_verbs/%s", d->dev_name);
        strcpy(d->name, line(d->dev_path, "ibdev", 0, 0));
        sprintf(d->ibdev_path, "/sys/class/infiniband/%s", d->name);
    }
    return list;
}

static int nothing() { return 0; }

struct ibv_context *ibv_open_device(struct ibv_device *d) {
    char path[128];
    sprintf(path, "/dev/infiniband/%s", d->dev_name);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    return fd < 0 ? NULL
                  : NEW(struct ibv_context, .device = d, .cmd_fd = fd,
                        .ops = {.poll_cq = nothing, .post_send = nothing, .post_recv = nothing});
}

int ibv_close_device(struct ibv_context *c) { return close(c->cmd_fd); }

int ibv_query_device(struct ibv_context *c, struct ibv_device_attr *a) {
    char address[64];
    unsigned char bytes[16] = {0};
    *a = (struct ibv_device_attr){.max_qp = 131072};
    snprintf(address, sizeof address, "::%s", line(c->device->ibdev_path, "sys_image_guid", 0, 0));
    inet_pton(AF_INET6, address, bytes);
    memcpy(&a->sys_image_guid, bytes + 8, 8);
    while (*line(c->device->ibdev_path, "ports/%d/state", a->phys_port_cnt + 1, 0))
        a->phys_port_cnt++;
    return 0;
}

int ibv_query_port(struct ibv_context *c, uint8_t port, struct _compat_ibv_port_attr *out) {
    static const float lane_gbps[] = {2.5, 5, 10, 10, 14, 25, 50, 100};
    struct ibv_port_attr *a = (void *)out;
    const char *at = c->device->ibdev_path, *layer;
    float gbps = atof(line(at, "ports/%d/rate", port, 0));
    int lanes = gbps < 100 ? 1 : gbps > 400 ? 8 : 4, speed = 0;
    while (speed < 7 && lane_gbps[speed] * lanes < gbps)
        speed++;
    a->active_speed = 1 << speed;
    a->active_width = lanes == 1 ? 1 : lanes / 2;
    a->state = atoi(line(at, "ports/%d/state", port, 0));
    a->lid = strtol(line(at, "ports/%d/lid", port, 0), NULL, 0);
    a->max_mtu = a->active_mtu = IBV_MTU_4096;
    layer = line(at, "ports/%d/link_layer", port, 0);
    a->link_layer = *layer == 'I' ? IBV_LINK_LAYER_INFINIBAND : *layer == 'E' ? IBV_LINK_LAYER_ETHERNET : 0;
    for (a->gid_tbl_len = 0; *line(at, "ports/%d/gids/%d", port, a->gid_tbl_len);)
        a->gid_tbl_len++;
    return 0;
}

int ibv_query_gid(struct ibv_context *c, uint8_t port, int i, union ibv_gid *gid) {
    return inet_pton(AF_INET6, line(c->device->ibdev_path, "ports/%d/gids/%d", port, i), gid) == 1 ? 0 : EINVAL;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *c) { return NEW(struct ibv_pd, .context = c); }

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *at, size_t n, int access) {
    return NEW(struct ibv_mr, .context = pd->context, .pd = pd, .addr = at, .length = n, .lkey = 1, .rkey = 1);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *at, size_t n, uint64_t iova, unsigned access) {
    return ibv_reg_mr(pd, at, n, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t n, uint64_t iova, int fd, int access) {
    return fd < 0 ? (errno = EBADF, NULL) : ibv_reg_mr(pd, (void *)iova, n, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *c, int n, void *data, struct ibv_comp_channel *channel, int vector) {
    return NEW(struct ibv_cq, .context = c, .cq_context = data, .cqe = n);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *a) {
    static int pairs;
    return NEW(struct ibv_qp, .context = pd->context, .pd = pd, .qp_context = a->qp_context, .qp_num = ++pairs);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *a, int mask) { return 0; }

int ibv_get_async_event(struct ibv_context *c, struct ibv_async_event *e) {
    for (;;)
        pause();
}

const char *ibv_get_device_name(struct ibv_device *d) { return d->name; }

const char *ibv_event_type_str(enum ibv_event_type e) { return "event"; }

#define NOTHING(name) int nothing_##name() __asm__(#name) __attribute__((alias("nothing")));
// clang-format off
NOTHING(ibv_free_device_list) NOTHING(ibv_ack_async_event) NOTHING(ibv_query_qp) NOTHING(ibv_dealloc_pd) NOTHING(ibv_dereg_mr)
NOTHING(ibv_destroy_cq) NOTHING(ibv_destroy_qp) NOTHING(ibv_fork_init)
