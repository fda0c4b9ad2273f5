/* The protocol between the RAM disk and its hosts. It follows NVMe over Fabrics: a host sends commands,
 * and the target moves the data with RDMA reads and writes. Fields are little-endian. */
#ifndef RAMDISK_PROTOCOL_H
#define RAMDISK_PROTOCOL_H

#include <rte_byteorder.h>

#define RAMDISK_PORT 4420

enum { kBlockSize = 4096, kMaxBlocks = 16 /* in a command */ };

/* The private data of a connection request. Each connection is a queue of commands. */
struct connect_data {
  rte_le16_t queue;
  rte_le16_t depth; /* commands outstanding at most */
};

/* The private data of the target's accept. */
struct accept_data {
  rte_le32_t blocks;
};

enum opcode { kRead, kWrite };

struct command {
  uint8_t opcode;
  uint8_t invalidate; /* respond with a send that invalidates `rkey` */
  rte_le16_t tag;
  rte_le32_t first_block;
  rte_le32_t blocks;
  rte_le32_t rkey;
  rte_le64_t address;
};

struct response {
  rte_le16_t tag;
  rte_le16_t error; /* an errno */
};

#endif
