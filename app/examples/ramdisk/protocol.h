/* What the RAM disk and its hosts say to each other. It follows NVMe over Fabrics: a host sends commands, and
 * the target moves the data by RDMA. Fields are little-endian. */
#ifndef RAMDISK_PROTOCOL_H
#define RAMDISK_PROTOCOL_H

#include <rte_byteorder.h>

#define RAMDISK_PORT 4420

enum { kBlockSize = 4096, kMostBlocks = 16 /* in a command */ };

/* The private data of a connection request. Each connection is a queue of commands. */
struct hello {
  rte_le16_t queue;
  rte_le16_t depth; /* commands outstanding at most */
};

/* That of its answer. */
struct welcome {
  rte_le32_t blocks;
};

enum opcode { kRead, kWrite };

struct command {
  uint8_t opcode;
  uint8_t invalidate; /* the response is to invalidate `key` */
  rte_le16_t tag;
  rte_le32_t first_block;
  rte_le32_t blocks;
  rte_le32_t key;
  rte_le64_t address;
};

struct response {
  rte_le16_t tag;
  rte_le16_t error; /* an errno */
};

#endif
