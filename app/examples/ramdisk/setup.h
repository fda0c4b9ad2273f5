/* What the target and the load generator both need. */
#ifndef RAMDISK_SETUP_H
#define RAMDISK_SETUP_H

#include <err.h>
#include <rdmapmd.h>
#include <sched.h>
#include <stdlib.h>

enum { kBurst = 32 };

/* This avoids rte_exit(), which would free EAL's memory while the other lcores still use it. */
#define die(...) (warnx(__VA_ARGS__), _Exit(EXIT_FAILURE))

static inline void check(int ok) {
  if (!ok) die("%s", rdmapmd_error());
}

static inline void* need(void* made) {
  check(made != NULL);
  return made;
}

static inline uint32_t number_in(const char* text) {
  char* end = NULL;
  const unsigned long long number = strtoull(text, &end, 10);
  if (end == text || *end != 0 || number > UINT32_MAX) die("%s is not a count", text);
  return (uint32_t)number;
}

/* Lcores may share a CPU, so one that has been idle for a while yields it. */
static inline void yield_if_idle(unsigned work, unsigned* idle_turns) {
  *idle_turns = work != 0 ? 0 : *idle_turns + 1;
  if (*idle_turns > 16) sched_yield();
}

#endif
