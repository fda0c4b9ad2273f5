/* SPDX-License-Identifier: BSD-3-Clause */

/**
 * @file
 * verbs.h with the XRC interface of OFED 1.x, on top of the system's own.
 *
 * In OFED 1.x, ibv_srq, ibv_qp_init_attr and ibv_async_event had more fields. The macros at the end of this
 * file replace those structs, and the calls that take them, with the ibv_ofed_ versions.
 */
#ifndef RDMAPMD_OFED_VERBS_H
#define RDMAPMD_OFED_VERBS_H

#pragma GCC system_header
#include_next <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/** An XRC QP only sends. Its peer is a receive QP from ibv_create_xrc_rcv_qp(). */
#define IBV_QPT_XRC IBV_QPT_XRC_SEND
#define xrc_remote_srq_num qp_type.xrc.remote_srqn

/** Set in the type of an event of a receive QP, whose element is then `xrc_qp_num`. */
#define IBV_XRC_QP_EVENT_FLAG 0x80000000

struct ibv_xrc_domain {
  struct ibv_context* context;
  uint32_t handle;
};

/** Only an SRQ from ibv_create_xrc_srq() has the last three fields. Its `handle` is 0xffffffff. */
struct ibv_ofed_srq {
  struct ibv_context* context;
  void* srq_context;
  struct ibv_pd* pd;
  uint32_t handle;
  uint32_t xrc_srq_num;
  struct ibv_xrc_domain* xrc_domain;
  struct ibv_cq* xrc_cq;
};

/** `xrc_domain` is accessed only for an XRC QP, so callers may pass the shorter standard struct otherwise. */
struct ibv_ofed_qp_init_attr {
  void* qp_context;
  struct ibv_cq* send_cq;
  struct ibv_cq* recv_cq;
  struct ibv_ofed_srq* srq;
  struct ibv_qp_cap cap;
  enum ibv_qp_type qp_type;
  int sq_sig_all;
  struct ibv_xrc_domain* xrc_domain;
};

struct ibv_ofed_async_event {
  union {
    struct ibv_cq* cq;
    struct ibv_qp* qp;
    struct ibv_ofed_srq* srq;
    struct ibv_wq* wq;
    int port_num;
    uint32_t xrc_qp_num;
  } element;
  enum ibv_event_type event_type;
};

struct ibv_xrc_domain* ibv_open_xrc_domain(struct ibv_context* context, int fd, int oflag);
/** Returns EBUSY while the domain has an SRQ, or the caller is registered with one of its receive QPs. */
int ibv_close_xrc_domain(struct ibv_xrc_domain* domain);
struct ibv_ofed_srq* ibv_create_xrc_srq(struct ibv_pd* pd, struct ibv_xrc_domain* domain, struct ibv_cq* cq,
                                        struct ibv_srq_init_attr* init);

/**
 * Creates a receive QP, and registers the caller with it. The QP is destroyed when the last process has
 * unregistered or died.
 */
int ibv_create_xrc_rcv_qp(struct ibv_ofed_qp_init_attr* init, uint32_t* qp_num);
int ibv_modify_xrc_rcv_qp(struct ibv_xrc_domain* domain, uint32_t qp_num, struct ibv_qp_attr* attr, int mask);
int ibv_query_xrc_rcv_qp(struct ibv_xrc_domain* domain, uint32_t qp_num, struct ibv_qp_attr* attr, int mask,
                         struct ibv_ofed_qp_init_attr* init);
/** Registers the caller with a receive QP. Registering a second time has no effect. */
int ibv_reg_xrc_rcv_qp(struct ibv_xrc_domain* domain, uint32_t qp_num);
int ibv_unreg_xrc_rcv_qp(struct ibv_xrc_domain* domain, uint32_t qp_num);

struct ibv_ofed_srq* ibv_ofed_create_srq(struct ibv_pd* pd, struct ibv_srq_init_attr* init);
int ibv_ofed_modify_srq(struct ibv_ofed_srq* srq, struct ibv_srq_attr* attr, int mask);
int ibv_ofed_query_srq(struct ibv_ofed_srq* srq, struct ibv_srq_attr* attr);
int ibv_ofed_post_srq_recv(struct ibv_ofed_srq* srq, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad_wr);
int ibv_ofed_destroy_srq(struct ibv_ofed_srq* srq);
struct ibv_qp* ibv_ofed_create_qp(struct ibv_pd* pd, struct ibv_ofed_qp_init_attr* init);
int ibv_ofed_query_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int mask,
                      struct ibv_ofed_qp_init_attr* init);
int ibv_ofed_destroy_qp(struct ibv_qp* qp);
int ibv_ofed_get_async_event(struct ibv_context* context, struct ibv_ofed_async_event* event);
void ibv_ofed_ack_async_event(struct ibv_ofed_async_event* event);

#ifdef __cplusplus
}
#endif

#ifndef RDMAPMD_OFED_LIBRARY
#define ibv_srq ibv_ofed_srq
#define ibv_qp_init_attr ibv_ofed_qp_init_attr
#define ibv_async_event ibv_ofed_async_event
#define ibv_create_srq ibv_ofed_create_srq
#define ibv_modify_srq ibv_ofed_modify_srq
#define ibv_query_srq ibv_ofed_query_srq
#define ibv_post_srq_recv ibv_ofed_post_srq_recv
#define ibv_destroy_srq ibv_ofed_destroy_srq
#define ibv_create_qp ibv_ofed_create_qp
#define ibv_query_qp ibv_ofed_query_qp
#define ibv_destroy_qp ibv_ofed_destroy_qp
#define ibv_get_async_event ibv_ofed_get_async_event
#define ibv_ack_async_event ibv_ofed_ack_async_event
#endif

#endif
