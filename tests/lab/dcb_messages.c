/* Prints in hex a DCB question, then an answer laid out as the kernel's dcbnl_ieee_fill() does it. */
#include <linux/dcbnl.h>
#include <linux/rtnetlink.h>
#include <stdio.h>
#include <string.h>

static union {
    struct nlmsghdr header;
    unsigned char bytes[4096];
} message;

static void begin(int flags)
{
    memset(&message, 0, sizeof message);
    message.header = (struct nlmsghdr){NLMSG_SPACE(sizeof(struct dcbmsg)), RTM_GETDCB, flags, 1, 0};
    ((struct dcbmsg *)NLMSG_DATA(&message.header))->cmd = DCB_CMD_IEEE_GET;
}

static struct nlattr *put(int type, const void *value, size_t size)
{
    struct nlattr *attribute = (struct nlattr *)(message.bytes + message.header.nlmsg_len);
    *attribute = (struct nlattr){NLA_HDRLEN + size, type};
    memcpy((char *)attribute + NLA_HDRLEN, value, size);
    message.header.nlmsg_len += NLA_ALIGN(attribute->nla_len);
    return attribute;
}

static void end_nest(struct nlattr *nest)
{
    nest->nla_len = message.bytes + message.header.nlmsg_len - (unsigned char *)nest;
}

static void print(void)
{
    for (unsigned at = 0; at < message.header.nlmsg_len; at++)
        printf("%02x", message.bytes[at]);
    puts("");
}

int main(void)
{
    struct ieee_ets ets = {.ets_cap = 8};
    struct ieee_pfc pfc = {.pfc_cap = 8, .pfc_en = 1 << 3 | 1 << 7, .mbc = 1, .delay = 7};
    struct ieee_pfc peer_pfc = {.pfc_cap = 8, .pfc_en = 1 << 5};
    struct dcbnl_buffer buffer = {{0, 0, 0, 1, 0, 0, 0, 2}, {20016, 156096, 4096}, 180208};
    struct dcb_app apps[] = {
        {.selector = IEEE_8021QAZ_APP_SEL_DSCP, .priority = 3, .protocol = 26},
        {.selector = IEEE_8021QAZ_APP_SEL_DSCP, .priority = 6, .protocol = 48},
        {.selector = IEEE_8021QAZ_APP_SEL_DGRAM, .priority = 5, .protocol = 4791},
    };
    __u8 mode = DCB_CAP_DCBX_HOST | DCB_CAP_DCBX_VER_IEEE;

    begin(NLM_F_REQUEST);
    put(DCB_ATTR_IFNAME, "eth10", 6);
    print();

    begin(0);
    put(DCB_ATTR_IFNAME, "eth10", 6);
    struct nlattr *ieee = put(DCB_ATTR_IEEE, "", 0);
    put(DCB_ATTR_IEEE_ETS, &ets, sizeof ets);
    put(DCB_ATTR_IEEE_PFC, &pfc, sizeof pfc);
    put(DCB_ATTR_DCB_BUFFER, &buffer, sizeof buffer);
    struct nlattr *table = put(DCB_ATTR_IEEE_APP_TABLE, "", 0);
    for (unsigned at = 0; at < sizeof apps / sizeof *apps; at++)
        put(DCB_ATTR_IEEE_APP, &apps[at], sizeof *apps);
    end_nest(table);
    put(DCB_ATTR_IEEE_PEER_PFC, &peer_pfc, sizeof peer_pfc);
    end_nest(ieee);
    put(DCB_ATTR_DCBX, &mode, sizeof mode);
    print();
}
